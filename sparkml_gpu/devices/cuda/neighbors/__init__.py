"""CUDA kernels of the neighbour search."""
