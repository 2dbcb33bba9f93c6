"""Lets the tasks of a local master call an object in the driver's Python."""

import threading
from typing import Any

from pyspark.java_gateway import ensure_callback_server_started
from pyspark.sql import SparkSession

_starting = threading.Lock()


def holder_of(spark: SparkSession, callee: object) -> Any:
    """An accumulator of that object, which names its Java interfaces, and of Py4J's client.

    Tasks find an accumulator by its id while anything refers to it, and then Python lets go too.
    """
    context: Any = spark.sparkContext
    with _starting:
        ensure_callback_server_started(context._gateway)
    holder = context._jsc.sc().collectionAccumulator()
    holder.add(callee)
    holder.add(context._gateway.java_gateway_server.getCallbackClient())
    return holder
