"""A small table for the commands, and what they print of it."""

import csv
import re
from datetime import date

import numpy as np

CLEAN = "shop,price,day\nnorth,1234.5,2024-01-31\nsouth,-0.25,2024-02-01\nnorth,,2024-12-05\n"
ROWS = [
    ("north", 1234.5, date(2024, 1, 31)),
    ("south", -0.25, date(2024, 2, 1)),
    ("north", None, date(2024, 12, 5)),
]


def sales(n_rows=300):
    rng = np.random.default_rng(0)
    shop = rng.choice(["north", "south, old", 'the "new"'], n_rows)
    price = rng.integers(1, 400, n_rows) / 4
    return {
        "shop": shop.tolist(),
        "unit.price": [None if i % 9 == 0 else each for i, each in enumerate(price.tolist())],
        "day": (np.datetime64("2024-01-01") + rng.integers(0, 90, n_rows).astype("m8[D]")).tolist(),
        "sold": np.where((shop == "north") | (price < 10), "yes", "no").tolist(),
    }


def write_csv(path, table, missing="", before="", encoding="utf-8", **dialect):
    with open(path, "w", newline="", encoding=encoding) as file:
        file.write(before)
        rows = [
            [missing if cell is None else cell for cell in row]
            for row in zip(*table.values(), strict=True)
        ]
        csv.writer(file, **dialect).writerows(
            [list(table), *rows[:5], [], [""] * len(table), *rows[5:]]
        )
    return path


def fingerprint(shown):
    return re.search(r"Fingerprint: (\w+)", shown)[1]
