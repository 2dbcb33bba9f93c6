import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FAMILIES = re.compile(
    r"spark\.((executor|task|worker)\.resource\.gpu\.(amount|discoveryScript|vendor)"
    r"|(executorEnv|yarn\.appMasterEnv|kubernetes\.driverEnv)\.[A-Z_]+"
    r"|kubernetes\.authenticate\.driver\.serviceAccountName|master)"
)


def test_every_setting_is_one_that_spark_or_this_package_reads(spark):
    spark_package = spark.sparkContext._jvm.org.apache.spark
    source = "".join(file.read_text() for file in (ROOT / "sparkml_gpu").rglob("*.py"))
    spark_package.deploy.k8s.Config.CONTAINER_IMAGE()  # registers Kubernetes' settings
    for file in (ROOT / "conf").glob("*.conf"):
        for key in re.findall(r"^[^#\s]\S*", file.read_text(), re.MULTILINE):
            if key.startswith("spark.sparkml_gpu."):
                assert f'{key.rpartition(".")[2]}"' in source, (file.name, key)
            elif not FAMILIES.fullmatch(key):
                assert spark_package.internal.config.ConfigEntry.findEntry(key), (file.name, key)


@pytest.mark.parametrize(
    ("smi", "addresses"),
    [("printf '0\\n1\\n10\\n'", ["0", "1", "10"]), ("true", []), ("echo No devices; exit 6", None)],
)
def test_the_discovery_script(tmp_path, smi, addresses):
    (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{smi}\n")
    tool.chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run([ROOT / "conf" / "find_gpus.sh"], env=variables, capture_output=True)
    if addresses is None:
        assert (done.returncode, done.stdout) == (6, b"")
    else:
        assert json.loads(done.stdout) == {"name": "gpu", "addresses": addresses}
