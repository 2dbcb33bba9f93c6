"""Fast, reproducible Spark ML stages on CUDA and CPU kernels.

The stages live in modules named as in `pyspark.ml`. This module imports none of them, so the
core works on hosts without Spark.
"""

from sparkml_gpu.errors import DeviceError, InputError, WorkerGroupError

__version__ = "0.1.0"

__all__ = ["DeviceError", "InputError", "WorkerGroupError", "__version__"]
