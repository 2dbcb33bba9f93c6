"""The CUDA device: `.cu` sources and their CuPy launchers."""
