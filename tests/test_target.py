"""Names that other libraries do not document. A failure here says what a new release changed."""

import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd

from fastkmeans._inputs import Data
from fastkmeans._kernels import target, threads
from fastkmeans._kernels.jit import Kernel
from fastkmeans._kernels.simd import load, store
from fastkmeans._kernels.structs import Doubles2, Struct


def test_the_features_are_those_that_numba_compiles_for():
    _, _, features = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()
    assert {name[1:] for name in features.split(",") if name[:1] == "+"} == target.FEATURES


def test_numbas_settings_reach_the_target(python):
    code = "from fastkmeans._kernels.target import *\nprint(BOUNDS_CHECKED, MAX_THREADS, *FEATURES)"
    settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_NUM_THREADS": "5", "NUMBA_CPU_FEATURES": "+a,-b"}
    assert python(code, **settings) == ["True", "5", "a"]


class Job(Struct):
    factor: float
    rows: Doubles2


def scale(job, _, task):
    store(job.rows[task], 0, load(job.rows[task], 0, 4) * job.factor)


def test_a_kernel_reads_a_struct_and_is_called_by_address():
    job = Job(factor=3, rows=np.ones((2, 5)))
    threads.launch(Kernel(scale, Job, int, int), job, None, 2, 0)
    assert job.rows.tolist() == [[3, 3, 3, 3, 1]] * 2


def test_a_dask_frame_gives_its_columns_without_computing():
    frame = dd.from_pandas(pd.DataFrame({"a": [1.0, 2], "b": [3, 4]}), 1)
    header = Data(frame, "euclidean").header
    assert isinstance(header, pd.DataFrame) and list(header) == ["a", "b"]
