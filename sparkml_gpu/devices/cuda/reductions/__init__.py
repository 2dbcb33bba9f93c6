"""CUDA kernels for reductions."""
