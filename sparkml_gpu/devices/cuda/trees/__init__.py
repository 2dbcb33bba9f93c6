"""CUDA kernels for trees, and their launchers."""
