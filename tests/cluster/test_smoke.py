"""A little of everything, on the local session. `make test-cluster` has the rest."""

import pytest

pytest.importorskip("pyspark")

from sparkml_gpu import InputError, WorkerGroupError
from tests.cluster import rig


def test_after_a_killed_worker_the_fit_goes_on_from_its_checkpoint(spark, tmp_path, caplog):
    saved = tmp_path / "saved"
    estimator = rig.estimator(numWorkers=2, checkpointDir=str(saved), checkpointInterval=1)
    with rig.sabotage(tmp_path, rig.kill_worker) as victims, caplog.at_level("INFO", "sparkml_gpu"):
        model = estimator.fit(rig.rows(spark))
    assert "Going on from a checkpoint" in caplog.text
    assert not list(saved.iterdir())
    assert len(victims()) == caplog.text.count("Trying again") == 1
    assert model.fingerprint == rig.expected()


def test_busy_slots_give_a_smaller_group(spark, tmp_path):
    with (
        rig.slots_taken(spark, 2, tmp_path),
        rig.configured(spark, gatherTimeout=1),
        pytest.warns(UserWarning, match="Only 1 of 3 workers .* Using 1 worker in place of 3"),
    ):
        model = rig.estimator(numWorkers=3).fit(rig.rows(spark))
    assert model.fingerprint == rig.expected()


def test_a_group_stays_above_its_floors(spark):
    rows = rig.rows(spark)
    with pytest.raises(WorkerGroupError, match=r"3 tasks at once.* 4 workers, because minWorkers"):
        rig.estimator(minWorkers=4).fit(rows)
    with pytest.raises(InputError, match=r"minWorkers is 3, above numWorkers \(2\)"):
        rig.estimator(numWorkers=2, minWorkers=3).fit(rows)
    with (
        rig.configured(spark, workerMemoryInMB=0.08),
        pytest.warns(UserWarning, match="Using 3 workers"),
        pytest.raises(WorkerGroupError, match="needs 5 workers, because the rows take"),
    ):
        rig.estimator(numWorkers=8).fit(rows)


@pytest.mark.parametrize("value", ["2min", "1e9", "-1", "nan"])
def test_a_bad_setting_is_named(spark, value):
    with (
        rig.configured(spark, peerTimeout=value),
        pytest.raises(InputError, match=f"peerTimeout is '{value}'"),
    ):
        rig.estimator().fit(rig.rows(spark))
