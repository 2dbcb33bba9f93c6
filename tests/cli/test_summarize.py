import re

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors

from sparkml_gpu.cli import main


@pytest.fixture
def profile(spark, capsys):
    def run(path):
        assert main(["summarize", "--input", str(path)]) == 0
        first, *lines = capsys.readouterr().out.splitlines()
        cells = [re.split(r"\s{2,}", line.strip()) for line in lines]
        return first, {name: rest for name, *rest in cells}

    return run


def test_each_kind_of_column(spark, profile, tmp_path):
    prices = [1e9 + 4, None, 1e9 + 7, np.nan, 1e9 + 13, 1e9 + 16]
    rows = [
        (Vectors.sparse(2, [1], [i]) if i else None, price, "ab"[i % 2])
        for i, price in enumerate(prices)
    ]
    frame = spark.createDataFrame(rows, ["v", "unit.price", "a\tb"])
    frame = frame.selectExpr("*", "int(null) none", "array(1) list")
    frame.coalesce(1).write.parquet(str(tmp_path / "table"))
    first, lines = profile(tmp_path / "table")
    assert first.startswith("6 rows, 5 columns")
    assert lines["unit.price"] == [
        *("double", "2", "4", "1000000010", f"{30**0.5:.6g}"),
        *(f"{10**9 + each}" for each in (4, 4, 7, 13, 16)),
    ]
    assert lines[r"'a\tb'"] == ["string", "0", "2"]
    assert lines["none"] == ["integer", "6", "0"]
    assert lines["list"] == ["array", "0"]
    assert lines["v"] == ["vector", "1"]
    assert lines["[1]"] == ["3", f"{2.5**0.5:.6g}", "1", "2", "3", "4", "5"]


def test_a_table_without_numbers(profile, tmp_path):
    (tmp_path / "names.csv").write_text("name,town\nAda,Leeds\nBo,\n")
    assert profile(tmp_path / "names.csv")[1]["town"] == ["string", "1", "1"]
