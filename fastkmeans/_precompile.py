"""Filling the disk cache ahead of time."""

import itertools

import numpy as np

from ._kernels import direct, threads
from ._kernels.jit import KERNELS


def precompile() -> None:
    """Compile every kernel for this processor and store it, so that no later call has to wait."""
    for kernel in KERNELS:
        _ = kernel.address
    threads.serial_shell()
    threads.parallel_shell()
    for rows, centers in itertools.product((np.float32, np.float64), repeat=2):
        direct.assign_few(np.dtype(rows), np.dtype(centers))
