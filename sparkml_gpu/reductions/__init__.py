"""Reductions and distances along any axes, on NumPy and CuPy arrays. See docs/reductions.md."""

from sparkml_gpu.reductions.api import distance, reduce

__all__ = ["distance", "reduce"]
