"""A new Python worker imports what a task's closure names, and `pyspark.ml` takes long."""

import subprocess
import sys

import pytest
from pyspark import cloudpickle
from pyspark.ml.feature import VectorAssembler

from sparkml_gpu.classification import BoostedTreesClassifier

UNPICKLE = """
import pickle, sys
for path in sys.argv[1:]:
    pickle.load(open(path, "rb"))
assert "sparkml_gpu.trees" in sys.modules
assert "pyspark.ml" not in sys.modules
"""


@pytest.mark.usefixtures("trees_score_in_python")
@pytest.mark.parametrize("source", ["auto", "bridge"])
def test_fitting_and_scoring_trees_need_no_pyspark_ml(spark, tmp_path, monkeypatch, source):
    spark.range(50).selectExpr("id x", "id % 2 label").write.parquet(str(tmp_path / "rows"))
    assembler = VectorAssembler(inputCols=["x"], outputCol="features")
    frame, paths = assembler.transform(spark.read.parquet(str(tmp_path / "rows"))), []
    dumps = cloudpickle.dumps

    def noting(value, *arguments):
        paths.append(tmp_path / str(len(paths)))
        paths[-1].write_bytes(data := dumps(value, *arguments))
        return data

    monkeypatch.setattr(cloudpickle, "dumps", noting)
    spark.conf.set("spark.sparkml_gpu.rowSource", source)
    try:
        BoostedTreesClassifier(maxIter=1, minWorkers=2).fit(frame).transform(frame)
    finally:
        spark.conf.unset("spark.sparkml_gpu.rowSource")
    assert len(paths) == 2
    subprocess.run([sys.executable, "-c", UNPICKLE, *paths], check=True)
