import json

import numpy as np
import pytest

from tests.conftest import ROOT


def test_the_notebook_runs(spark, monkeypatch):
    """Its cells in this process, where they find the tests' Spark session."""
    pyplot = pytest.importorskip("matplotlib.pyplot")
    monkeypatch.syspath_prepend(ROOT / "examples")
    names = {}
    for cell in json.loads((ROOT / "examples" / "flights.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    pyplot.close("all")
    model, on_time = names["model"], names["chances"][:, 1]
    assert names["local"].fingerprint == model.fingerprint
    assert min(model.validationLoss) < 0.9 * model.validationLoss[0]
    np.testing.assert_allclose(names["contributions"].sum(axis=1), np.log(on_time / (1 - on_time)))
