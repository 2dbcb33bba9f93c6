from cupy._memory import OutOfMemoryError

__all__ = ["OutOfMemoryError"]
