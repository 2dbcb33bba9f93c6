from cupy._array import from_numpy

as_strided = from_numpy("lib.stride_tricks.as_strided")
