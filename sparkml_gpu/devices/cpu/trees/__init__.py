"""Numba kernels for trees. Indices are cast to unsigned where that saves a check for negatives."""
