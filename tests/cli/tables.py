"""A small table for the commands, and what they print of it."""

import csv
import re

import numpy as np


def sales(n_rows=300):
    rng = np.random.default_rng(0)
    shop = rng.choice(["north", "south, old", 'the "new"'], n_rows)
    price = rng.integers(1, 400, n_rows) / 4
    return {
        "shop": shop.tolist(),
        "unit.price": [None if i % 9 == 0 else each for i, each in enumerate(price.tolist())],
        "day": (np.datetime64("2024-01-01") + rng.integers(0, 90, n_rows)).tolist(),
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
