"""The losses of boosting: where margins start, and what they mean."""

from decimal import Context, Decimal

import numpy as np

from sparkml_gpu.collective.group import Group
from sparkml_gpu.devices import tree_data
from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.trees.dataset import Dataset
from sparkml_gpu.trees.fixed_point import fixed_weights, weighted_mean

LOSS_CODES = {
    "squared": tree_data.SQUARED,
    "logistic": tree_data.LOGISTIC,
    "softmax": tree_data.SOFTMAX,
}

_RAREST_SHARE = 1e-12  # stands in for a class without rows


def loss_for(n_classes: int) -> str:
    return {0: "squared", 2: "logistic"}.get(n_classes, "softmax")


def base_margins(group: Group, data: Dataset) -> HostArray:
    """The best constant prediction, one margin for each output."""
    rows = data.training
    if data.n_classes == 0:
        return np.array([weighted_mean(group, rows.labels, rows.weights, rows.total_weight)])
    class_weights = np.zeros(data.n_classes, np.int64)
    weights = fixed_weights(rows.weights, rows.total_weight)
    np.add.at(class_weights, rows.labels.astype(np.int64), weights)
    class_weights = group.allreduce(class_weights)
    shares = np.maximum(class_weights / class_weights.sum(), _RAREST_SHARE)
    # Decimal's logarithm is correctly rounded, so it is the same on every platform.
    logs = np.array([float(Decimal(share).ln(Context(prec=30))) for share in shares.tolist()])
    return np.diff(logs) if data.n_classes == 2 else logs
