"""A Spark Connect server in a process of its own, on loopback, and a session with it."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[2]
_START_SECONDS = 240


@contextmanager
def connect_server(folder, master="local[3]", settings=None):
    """Yields its URL. The log and all other files go in `folder`."""
    import pyspark

    home, log = Path(pyspark.__file__).parent, folder / "server.log"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # starts sooner
        "spark.driver.memory": "3g",
        "spark.sql.shuffle.partitions": 4,
        "spark.ui.enabled": "false",
        **(settings or {}),
    }
    command = [home / "bin" / "spark-submit", "--master", master]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    command += [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]
    environment = {
        **{key: value for key, value in os.environ.items() if "SPARK_CONNECT" not in key},
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": str(ROOT),
    }
    with log.open("w") as output:
        server = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while "Spark Connect server started" not in log.read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The server did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.2)
        yield f"sc://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


@contextmanager
def connect_session(url):
    """Meanwhile PySpark is in Connect mode, and a classic session of this process is unusable."""
    from pyspark.sql import SparkSession

    with (
        mock.patch.dict(os.environ, SPARK_CONNECT_MODE_ENABLED="1"),
        SparkSession.builder.remote(url).create() as session,
    ):
        yield session
