"""Peak memory of two Python workers that train on a million wide, sparse rows."""

import argparse
import re
import subprocess
from pathlib import Path

import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql.types import DoubleType, StructType

from benchmarks import workloads
from benchmarks.harness import auc, local_spark, timed
from sparkml_gpu.classification import BoostedTreesClassifier

SCHEMA = StructType().add("features", VectorUDT()).add("label", DoubleType())


def generate(seeds):
    from pyspark.sql.pandas.types import to_arrow_schema

    for seed in pa.Table.from_batches(seeds)["id"].to_pylist():
        for batch in workloads.sparse_batches(250_000, 100_000, seed):
            yield batch.cast(to_arrow_schema(SCHEMA))


def peak_megabytes(parent):
    """Of each process below `parent`, from Linux's own high-water mark."""
    children = subprocess.run(["pgrep", "-P", str(parent)], capture_output=True, text=True)
    for pid in children.stdout.split():
        status = Path(f"/proc/{pid}/status").read_text()
        yield from (int(peak) // 1024 for peak in re.findall(r"VmHWM:\s*(\d+)", status))
        yield from peak_megabytes(pid)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    rounds = parser.parse_args().rounds
    with local_spark() as (spark, folder):
        spark.range(0, 5, 1, 5).mapInArrow(generate, SCHEMA).write.parquet(str(folder / "rows"))
        *parts, held_out = map(str, sorted((folder / "rows").glob("part-*")))
        estimator = BoostedTreesClassifier(maxIter=rounds, numWorkers=2, device="cpu")
        seconds, model = timed(lambda: estimator.fit(spark.read.parquet(*parts)))
        peaks = sorted(peak_megabytes(spark.sparkContext._gateway.proc.pid))[-2:]
        quality = auc(model, spark.read.parquet(held_out))
    print(f"1,000,000 x 100,000, 50 entries a row, {rounds} rounds of depth 6, two workers")
    print(f"fit {seconds:.1f} s, test AUC {quality:.4f}, peak memory {peaks[0]} and {peaks[1]} MB")


if __name__ == "__main__":
    main()
