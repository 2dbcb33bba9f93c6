"""Freezing is for a whole process, so each story has its own."""

import gc
import os
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest

from sparkml_gpu.feature import BatchTransformer

START = """
import gc, weakref
from sparkml_gpu.spark.run.garbage import note_end_of_task

class Cycle:
    def __init__(self):
        self.own = self

def end_our_task():
    note_end_of_task()
    gc.collect()  # as Spark's worker does

def is_frozen(thing):
    return not any(each is thing for each in gc.get_objects())
"""
STORIES = {
    "the garbage of each task is collected": """
for _ in range(3):
    dropped = weakref.ref(Cycle())
    end_our_task()
    assert dropped() is None
    assert is_frozen(Cycle)
""",
    "what one task keeps for the next does not pile up": """
end_our_task()
kept = Cycle()
end_our_task()
kept = weakref.ref(kept)
end_our_task()
assert kept() is None
""",
    "another task has a whole collection": """
kept = Cycle()
end_our_task()
assert is_frozen(kept)
kept = weakref.ref(kept)
gc.collect()
assert kept() is None and not is_frozen(Cycle)
end_our_task()
assert is_frozen(Cycle)
""",
    "later imports are frozen too": """
end_our_task()
import this
end_our_task()
assert is_frozen(this)
""",
    "what others have frozen stays so": """
gc.freeze()
end_our_task()
gc.collect()
assert is_frozen(Cycle)
""",
}


@pytest.mark.parametrize("story", STORIES)
def test_in_a_worker(story):
    subprocess.run([sys.executable, "-c", START + STORIES[story]], check=True)


def test_sparks_workers_freeze_between_our_tasks(spark):
    def note(ids):
        return np.tile([os.getpid(), gc.get_freeze_count()], (len(ids), 1))

    stage = BatchTransformer("id", "noted", note, device="cpu")
    counts = defaultdict(list)
    for row in stage.transform(spark.range(0, 30, 1, 30)).collect():
        counts[row.noted[0]].append(row.noted[1])
    reused = [own for own in counts.values() if len(own) > 1]
    assert reused
    assert all(max(own) > 10_000 for own in reused)
