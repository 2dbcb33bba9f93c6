"""Parses the command line, gives the command a Spark session, and reports its errors."""

import argparse
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkml_gpu import __version__
from sparkml_gpu.cli import doctor, score, summarize, train
from sparkml_gpu.errors import DeviceError, InputError, WorkerGroupError

_COMMANDS = {"train": train, "score": score, "summarize": summarize, "doctor": doctor}


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 on success, 2 for bad input or settings, and 1 for any other failure."""
    parser = argparse.ArgumentParser(
        prog="sparkml-gpu", description="Train, score and summarize on Spark."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    options = parser.parse_args(arguments)
    try:
        with _progress_shown(), _session(options.command) as spark:
            _COMMANDS[options.command].run(spark, options)
    except (InputError, DeviceError, WorkerGroupError, PySparkException) as error:
        print(f"sparkml-gpu: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


@contextmanager
def _progress_shown() -> Iterator[None]:
    log, handler = logging.getLogger("sparkml_gpu"), logging.StreamHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning("Warning: %s", message)
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def _session(command: str) -> Iterator[SparkSession]:
    if running := SparkSession.getActiveSession():
        yield running
        return
    builder = SparkSession.builder.appName(f"sparkml-gpu {command}")
    if "PYSPARK_GATEWAY_PORT" not in os.environ:  # not under spark-submit: an embedded Spark
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        builder = builder.config(
            map={
                "spark.driver.memory": "4g",
                "spark.ui.enabled": "false",
                "spark.ui.showConsoleProgress": "false",
            }
        )
    with builder.getOrCreate() as spark:
        spark.sparkContext.setLogLevel("ERROR")
        yield spark
