"""The CPU device and its Numba kernels."""
