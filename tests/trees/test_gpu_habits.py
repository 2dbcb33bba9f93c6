from sparkml_gpu.devices.selection import select_device
from sparkml_gpu.trees.trials import scoring_trial, training_trial
from tests.tables import awkward, train


def test_auto_takes_a_gpu_that_passes_the_trials(gpu):
    for trial in (training_trial, scoring_trial):
        assert select_device("auto", trial)[0].name == "cuda"


def test_the_host_waits_once_a_level(gpu, standin):
    table = awkward(n_classes=2)

    def waits(depth):
        before = standin.counts["synchronizations"]
        assert train(table, gpu, max_iter=1, max_depth=depth).trees[0].depth == depth
        return standin.counts["synchronizations"] - before

    assert waits(5) - waits(2) == 3
