"""MLlib's gradient-boosted trees: variance trees on the loss's slope, with means in leaves."""

from dataclasses import replace

import numpy as np

from sparkml_gpu.errors import InputError
from sparkml_gpu.training.fixed_point import weighted_mean
from sparkml_gpu.training.intake import Columns
from sparkml_gpu.training.worker import Worker
from sparkml_gpu.trees.algorithms import GBT
from sparkml_gpu.trees.cart.tree import (
    CartGrower,
    CartSettings,
    Source,
    scaled_source,
    target_source,
)
from sparkml_gpu.trees.data.dataset import Dataset
from sparkml_gpu.trees.grow.margins import Margins
from sparkml_gpu.trees.model.ensemble import Ensemble, History
from sparkml_gpu.trees.objectives import LOGISTIC, VARIANCE
from sparkml_gpu.trees.saved_trees import SavedTrees


def boost_as_mllib(
    worker: Worker, data: Dataset, settings: CartSettings, columns: Columns, saved: SavedTrees
) -> Ensemble:
    if data.n_classes > 2:
        raise InputError(
            f"Column '{columns.label}' has {data.n_classes} classes, and GBTClassifier takes two. "
            "Use BoostedTreesClassifier or RandomForestClassifier."
        )
    if columns.validation and data.validation is None:
        raise InputError(
            f"Column '{columns.validation}' marks no validation row of any weight. Mark some, or "
            "leave validationIndicatorCol unset."
        )
    loss = GBT.objectives[LOGISTIC.name if data.n_classes else settings.loss_type]
    margins = Margins(worker, data, loss.formula, np.zeros(1))
    cart = CartGrower(worker, data, settings, data.training.n_rows)
    training, errors = margins.losses
    trees = saved.restore(training, errors)
    margins.replay(trees, data)
    best = int(np.argmin(errors)) if errors else 0
    source = target_source(worker, data, margins) if trees else _labels_source(worker, data)
    for number in range(len(trees), settings.max_iter):
        sample, growth, draws = cart.draw(source, number)
        tree, weight = cart.grow(sample, growth), float(settings.step_size) if number else 1.0
        margins.add(growth, 0, cart.grower.router, draws, weight, sample.centre)
        magnitudes = margins.record_losses(source.pairs, source.moments)
        trees.append(tree()._replace(weight=weight))
        stalled = False
        if errors and number:
            stalled = errors[best] - errors[-1] < settings.validation_tol * max(errors[-1], 0.01)
            best = number if not stalled and errors[-1] < errors[best] else best
        last = stalled or number + 1 == settings.max_iter
        margins.report(settings.max_iter, last)
        if last:
            break
        saved.save(trees)
        source = scaled_source(source.pairs, source.moments, magnitudes, source.scales[1])
    history = History(training, errors, best if errors else None)
    kept = trees[: best + 1] if errors else trees
    return data.model(GBT.name, loss.name, kept, np.zeros(1), history)


def _labels_source(worker: Worker, data: Dataset) -> Source:
    """The first tree fits the labels themselves, with classes as -1 and 1."""
    rows = data.training
    rows = replace(rows, labels=2 * rows.labels - 1) if data.n_classes else rows
    mean = weighted_mean(worker.group, rows.labels, rows.weights, rows.total_weight)
    data = replace(data, training=rows, validation=None)
    margins = Margins(worker, data, VARIANCE.formula, np.array([mean]))
    return target_source(worker, data, margins, mean)
