"""Numba kernels for reductions."""
