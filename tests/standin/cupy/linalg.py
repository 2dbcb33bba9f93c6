from cupy._array import from_numpy

eigh = from_numpy("linalg.eigh")
