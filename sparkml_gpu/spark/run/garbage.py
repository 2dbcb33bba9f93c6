"""Shortens the garbage collection that Spark's Python worker runs after every task.

Going through the objects of pandas, PyArrow and PySpark takes 50 to 100 ms, far longer than a small
task. So what outlives one of our tasks is frozen, until a full collection follows any other work.
"""

import gc
import sys
from functools import cache

_FULL = 2  # the oldest generation
_FROZEN_BY_PYTHON = 1000  # at most: 3.12 keeps its immortal objects there


class _Freezer:
    def __init__(self) -> None:
        self.follows_our_task = False
        self._frozen_modules = 0

    def __call__(self, phase: str, collection: dict[str, int]) -> None:
        if collection["generation"] != _FULL:
            return
        if phase == "start":
            if self._frozen_modules and not self.follows_our_task:
                gc.unfreeze()
                self._frozen_modules = 0
        elif self.follows_our_task:
            self.follows_our_task = False
            # Not each time, or what one task keeps and the next drops would pile up.
            if len(sys.modules) > self._frozen_modules:
                gc.freeze()
                self._frozen_modules = len(sys.modules)


@cache
def _freezer() -> _Freezer:
    freezer = _Freezer()
    if gc.get_freeze_count() <= _FROZEN_BY_PYTHON:  # or we would thaw what others have frozen
        gc.callbacks.append(freezer)
    return freezer


def note_end_of_task() -> None:
    _freezer().follows_our_task = True
