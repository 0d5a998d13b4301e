"""Numba code. Kernels fill the buffers that they are given and allocate nothing."""
