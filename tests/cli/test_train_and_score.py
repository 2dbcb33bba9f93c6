import csv
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cli.tables import fingerprint, sales, write_csv


def test_parquet_and_csv_give_one_model_which_scores_both(run, train, tmp_path):
    table = sales()
    pq.write_table(pa.table(table), tmp_path / "sales")
    shown = train(tmp_path / "sales")
    assert "Task: classification, as 'sold' has type string" in shown
    assert "Round 5/5" in shown
    assert float(re.search(r"AUC ([\d.]+)", shown)[1]) > 0.95
    assert re.search(r"Top features.*\n +[\d.]+% +shop\n", shown)
    assert "already exists" in train(tmp_path / "sales", code=2)
    messy = write_csv(tmp_path / "sales.txt", table, "NA", encoding="utf-8-sig", delimiter=";")
    assert fingerprint(train(messy, "--overwrite", label="SOLD")) == fingerprint(shown)

    score = ["score", "--model", tmp_path / "model", "--output"]
    run(*score, tmp_path / "one", "--input", tmp_path / "sales")
    scored = pq.read_table(tmp_path / "one").to_pydict()
    assert list(scored) == [
        *table,
        "prediction",
        "predictedLabel",
        "probability_no",
        "probability_yes",
    ]
    assert {name: scored[name] for name in table} == table
    assert np.mean(np.array(scored["predictedLabel"]) == table["sold"]) > 0.95
    run(*score, tmp_path / "two", "--input", messy, "--output-format", "csv")
    (written,) = (tmp_path / "two").glob("*.csv")
    rows = list(csv.DictReader(written.read_text().splitlines()))
    assert [float(row["probability_yes"]) for row in rows] == scored["probability_yes"]
    assert [row["shop"] for row in rows] == table["shop"]
    assert "would destroy" in run(*score, tmp_path, "--input", messy, "--overwrite", code=2)


def test_the_task_follows_the_label_unless_it_is_given(train, tmp_path):
    table = sales() | {"sold": [-1, 1, 1] * 100}
    pq.write_table(pa.table(table), tmp_path / "sales")
    assert re.search("classification.* 2 different.*AUC", train(tmp_path / "sales"), re.DOTALL)
    assert "RMSE" in train(tmp_path / "sales", "--task", "regression", "--overwrite")
    assert "'unit.price' has a null label" in train(
        tmp_path / "sales", "--overwrite", label="unit.price", code=2
    )


@pytest.mark.parametrize(
    ("change", "saving", "message"),
    [
        (
            {"unit.price": ["1,5", "2,25"] * 150},
            {},
            "'unit.price' holds numbers or dates, but '2,25'",
        ),
        ({"unit.price": ["1.5"] * 299 + ["soon"]}, {}, "'soon' cannot be read as one.*--text"),
        ({"day": ["01/02/2024"] * 300}, {}, "'day' holds numbers or dates, but '01/02/2024'"),
        ({"shop": ["café"] * 300}, {"encoding": "latin-1"}, "--encoding"),
        ({}, {"before": "Sales report\n"}, "'Sales report'.*Remove any title"),
    ],
)
def test_a_doubtful_csv_is_refused_with_its_cause(train, tmp_path, change, saving, message):
    path = write_csv(tmp_path / "sales.csv", sales() | change, **saving)
    assert re.search(message, train(path, code=2))


def test_mistakes_on_the_command_line(run, train, tmp_path):
    pq.write_table(pa.table(sales()), tmp_path / "sales")
    assert "There is no file at" in train(tmp_path / "absent", code=2)
    assert "--label names 'sale', which is not among" in train(
        tmp_path / "sales", label="sale", code=2
    )
    assert "Did you mean 'maxDepth'" in train(tmp_path / "sales", "--param", "maxdepth=3", code=2)
    assert "maxDepth is 99" in train(tmp_path / "sales", "--param", "maxDepth=99", code=2)
    (tmp_path / "model").mkdir()
    assert "is not a model, so it is not replaced" in train(
        tmp_path / "sales", "--overwrite", code=2
    )


@pytest.mark.parametrize(
    ("algorithm", "saved"), [("forest", "RandomForest"), ("tree", "DecisionTree"), ("gbt", "GBT")]
)
def test_each_algorithm_trains_without_the_held_out_rows(run, tmp_path, algorithm, saved):
    pq.write_table(pa.table(sales()), tmp_path / "sales")
    paths = "--input", tmp_path / "sales", "--model", tmp_path / "model"
    shown = run("train", *paths, "--label", "sold", "--algorithm", algorithm)
    held_out, trained = re.search(
        r"Hold-out \((\d+) rows.*Read (\d+) rows", shown, re.DOTALL
    ).groups()
    assert int(trained) + int(held_out) == 300
    (metadata,) = (tmp_path / "model" / "metadata").glob("part-*")
    assert f"{saved}ClassificationModel" in metadata.read_text()
