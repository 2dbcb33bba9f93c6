import shutil
from pathlib import Path

import pytest

from sparkml_gpu.spark.session import classic, folders
from tests.spark.saving import Saving, contents, scaler, value_at


@pytest.fixture
def session(spark):
    return spark


class TestClassic(Saving):
    pass


@pytest.mark.skipif(classic.is_spark_3(), reason="it takes no table from Arrow")
def test_saving_starts_no_python_worker(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(spark.sparkContext, "pythonExec", "no-such-python")
    scaler(2.0).save(str(tmp_path / "model"))
    assert value_at(tmp_path / "model") == 2


def _fill(folder, word):
    for name in ("data/a", "data/b c", "metadata/a"):
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(f"{word} {name}")
    return contents(Path(folder))


@pytest.mark.parametrize("steps", range(12))
def test_a_rename_that_stops_anywhere_leaves_both_folders_whole(
    spark, tmp_path, monkeypatch, steps
):
    """As on an object store, where it copies each file and then deletes it."""
    left = iter(range(steps))

    def rename(self, source, target):
        for name in sorted(contents(Path(source))):
            Path(target, name).parent.mkdir(parents=True, exist_ok=True)
            Path(target, name).write_text("cut sh")
            if next(left, None) is None:
                raise OSError("Slow down")
            shutil.copy(Path(source, name), Path(target, name))
            if next(left, None) is None:
                raise OSError("Slow down")
            Path(source, name).unlink()

    monkeypatch.setattr(folders._HadoopFiles, "_rename", rename)
    old, new = _fill(tmp_path / "a model", "old"), {}
    with pytest.raises(OSError, match=r"It is as it was.* Slow down") as raised:
        folders.replace_folder(
            spark, str(tmp_path / "a model"), lambda to: new.update(_fill(to, "new"))
        )
    in_place, beside = sorted(tmp_path.iterdir())
    assert (contents(in_place), contents(beside)) == (old, new)
    assert f"whole at {beside}." in str(raised.value)
