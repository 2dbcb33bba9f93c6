"""Numba kernels of the neighbour search."""
