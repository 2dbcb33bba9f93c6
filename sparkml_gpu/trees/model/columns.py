"""The numbers of a transform's output columns, as its tasks compute them."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from sparkml_gpu.devices.base import Device, HostArray
from sparkml_gpu.devices.tree_data import RawRows
from sparkml_gpu.training.thresholds import predicted_classes
from sparkml_gpu.trees.model import scoring, unseen
from sparkml_gpu.trees.model.storage import load_ensemble

Computation = Callable[[scoring.Scorer, RawRows], list[HostArray]]


def predictions(scorer: scoring.Scorer, rows: RawRows) -> list[HostArray]:
    return [scoring.predicted_numbers(scorer.model, scorer.margins(rows))[:, 0]]


def probabilities(scorer: scoring.Scorer, rows: RawRows) -> list[HostArray]:
    return [scoring.probabilities(scorer.model, scorer.margins(rows))]


def class_scores(
    thresholds: Sequence[float] | None, scorer: scoring.Scorer, rows: RawRows
) -> list[HostArray]:
    margins = scorer.margins(rows)
    chances = scoring.probabilities(scorer.model, margins)
    classes = predicted_classes(chances, thresholds)
    return [scoring.raw_predictions(scorer.model, margins), chances, classes, classes]


def of_batches(
    data: bytes,
    offset: str | None,
    computations: Sequence[Computation],
    report: Callable[[unseen.Counts], None],
    device: Device,
    batches: Iterator[pa.StructArray],
) -> Iterator[list[HostArray]]:
    scorer = scoring.Scorer(load_ensemble(data), device)
    watch = unseen.Watch(scorer.model)
    records = watch.counting(map(pa.RecordBatch.from_struct_array, batches))
    for rows in scorer.blocks(records, offset):
        yield [array for compute in computations for array in compute(scorer, rows)]
    report(watch.counts)
