"""Saves that fail and folders that are damaged. A subclass supplies the fixture `session`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from pyspark.errors import AnalysisException
from pyspark.ml import PipelineModel
from pyspark.sql import functions as F

from sparkml_gpu import InputError
from sparkml_gpu.arrays.bundles import pack_bundle, unpack_bundle
from sparkml_gpu.classification import BoostedTreesClassificationModel
from sparkml_gpu.feature import MaxAbsScalerModel, PCAModel, StandardScalerModel
from sparkml_gpu.neighbors import NearestNeighbors, NearestNeighborsModel
from sparkml_gpu.spark.session import folders
from sparkml_gpu.spark.stages import persistence

SAMPLE = Path(__file__).parent / "saved" / "v1" / "boosted"


def made(kind, **fitted):
    model = kind()
    model._fitted = {name: np.array(values) for name, values in fitted.items()}
    return model


def scaler(value):
    return made(MaxAbsScalerModel, maxAbs=[value])


def value_at(folder):
    return MaxAbsScalerModel.load(str(folder)).maxAbs[0]


def fail(*_, **__):
    raise OSError("No space left on device")


def contents(folder):
    """Without Hadoop's checksums."""
    files = (each for each in folder.rglob("*") if each.is_file() and each.suffix != ".crc")
    return {str(each.relative_to(folder)): each.read_bytes() for each in files}


def items_of(session):
    return session.range(0, 40, 1, 2).select("id", F.array(F.rand(1)).alias("features"))


def edit_metadata(folder, change):
    (file,) = (folder / "metadata").glob("part-*")
    file.write_text(change(file.read_text()))


class Saving:
    def test_overwriting_leaves_only_the_new_model(self, session, tmp_path, monkeypatch):
        folder = tmp_path / "a model"
        scaler(1.0).write().overwrite().save(f"{folder}/")
        with pytest.raises(AnalysisException, match="already exists"):
            scaler(2.0).save(str(folder))
        assert value_at(folder) == 1
        for file in (folder / "data").glob("part-*"):
            file.write_text("damaged")
        monkeypatch.setattr(persistence, "PART_BYTES", 100)
        scaler(3.0).write().overwrite().save(str(folder))
        assert len(list((folder / "data").glob("part-*"))) > 1
        assert value_at(folder) == 3
        assert list(tmp_path.iterdir()) == [folder]

    def test_a_save_that_fails_while_writing_keeps_the_model(self, session, tmp_path, monkeypatch):
        scaler(1.0).save(str(tmp_path / "model"))
        monkeypatch.setattr(persistence, "write_metadata", fail)
        with pytest.raises(OSError, match="No space"):
            scaler(2.0).write().overwrite().save(str(tmp_path / "model"))
        assert value_at(tmp_path / "model") == 1
        assert list(tmp_path.iterdir()) == [tmp_path / "model"]

    @pytest.mark.parametrize("has_folder", [False, True])
    def test_a_first_save_that_fails_can_be_retried(
        self, session, tmp_path, monkeypatch, has_folder
    ):
        folder = tmp_path / "model"
        if has_folder:
            folder.mkdir()
            (folder / "notes.txt").write_text("mine")
        before = contents(tmp_path)
        with monkeypatch.context() as patch:
            patch.setattr(persistence, "write_metadata", fail)
            with pytest.raises(OSError, match="No space"):
                scaler(1.0).save(str(folder))
        assert (contents(tmp_path), folder.exists()) == (before, has_folder)
        scaler(2.0).save(str(folder))
        assert value_at(folder) == 2

    @pytest.mark.parametrize("recovers", [True, False])
    def test_a_save_that_fails_at_the_last_step_keeps_both_models(
        self, session, tmp_path, monkeypatch, recovers
    ):
        folder = tmp_path / "stages"
        PipelineModel([scaler(1.0)]).save(str(folder))
        for files in (folders._HadoopFiles, folders._ConnectFiles):

            def put(self, source, target, real=files.put):
                if ".new-" in source:
                    self.delete(target)
                    fail()
                real(self, source, target)

            def take_back(self, source, target, real=files.take_back):
                if ".old-" in target and not recovers:
                    fail()
                real(self, source, target)

            monkeypatch.setattr(files, "put", put)
            monkeypatch.setattr(files, "take_back", take_back)
        with pytest.raises(OSError, match="No space") as raised:
            scaler(2.0).write().overwrite().save(str(folder))
        (new,) = tmp_path.glob("*.new-*")
        (kept,) = set(tmp_path.iterdir()) - {new}
        assert kept == folder if recovers else f"was there is whole at {kept}." in str(raised.value)
        assert PipelineModel.load(str(kept)).stages[0].maxAbs[0] == 1
        assert f"new folder is whole at {new}." in str(raised.value)
        assert value_at(new) == 2

    def test_shards_can_be_saved_over_their_source_and_are_counted(self, session, tmp_path):
        folder = tmp_path / "model"
        NearestNeighbors(maxShardSizeInMB=0.0005).fit(items_of(session)).save(str(folder))
        loaded = NearestNeighborsModel.load(str(folder))
        loaded.setK(2).write().overwrite().save(str(folder))
        assert loaded.transform(items_of(session)).first().neighbors[0].distance == 0
        assert NearestNeighborsModel.load(str(folder)).getK() == 2
        items = pq.read_table(folder / "items")
        for each in (folder / "items").iterdir():
            each.unlink()
        pq.write_table(items[:20], folder / "items" / "part-0.parquet")
        with pytest.raises(InputError, match="damaged: it has 20 of its 40 items"):
            NearestNeighborsModel.load(str(folder))

    def test_damaged_files_are_refused_by_name(self, session, tmp_path):
        def without(key):
            return lambda text: json.dumps({k: v for k, v in json.loads(text).items() if k != key})

        def cut_data(folder):
            (file,) = (folder / "data").glob("part-*")
            file.write_bytes(file.read_bytes()[:-20])

        def edited(change):
            return lambda folder: edit_metadata(folder, change)

        harms = [
            (cut_data, "is damaged"),
            (lambda folder: shutil.rmtree(folder / "data"), "is damaged"),
            (edited(lambda text: text[:50]), "is damaged"),
            (edited(lambda text: ""), "is damaged"),
            (edited(without("dataSha256")), "is damaged: it lacks 'dataSha256'"),
            (edited(lambda text: text.replace("maxIter", "later")), "has the Param 'later'"),
        ]
        for number, (harm, message) in enumerate(harms):
            harm(folder := shutil.copytree(SAMPLE, tmp_path / str(number)))
            with pytest.raises(InputError, match=f"{folder} {message}"):
                BoostedTreesClassificationModel.load(str(folder))

    def test_unsound_contents_are_refused_by_name(self, session, tmp_path):
        trees = BoostedTreesClassificationModel.load(str(SAMPLE))
        looped = trees._ensemble.trees[0]
        trees._ensemble.trees[0] = looped._replace(left_children=looped.left_children * 0)
        search = NearestNeighbors().fit(items_of(session))
        arrays = unpack_bundle(search._bundle)
        search._bundle = pack_bundle(arrays | {"point": arrays["point"][1:]})
        unsound = [
            (trees, "do not form a tree"),
            (search, "ids and its points differ"),
            (made(StandardScalerModel, mean=[1.0, 2.0], std=[1.0]), "its std has the wrong size"),
            (made(PCAModel, pc=[1.0], explainedVariance=[1.0]), "its pc has the wrong size"),
        ]
        for number, (model, fault) in enumerate(unsound):
            model.save(folder := str(tmp_path / str(number)))
            with pytest.raises(InputError, match=f"{folder} is damaged: .*{fault}"):
                type(model).load(folder)
