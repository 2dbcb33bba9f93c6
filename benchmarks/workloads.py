"""The generated tables that the benchmarks share."""

import numpy as np
import pyarrow as pa

from sparkml_gpu.arrays.columns import write_lists

BATCH_ROWS = 10_000  # as Spark sends them


def standard(n_rows, seed):
    """28 float32 features, every fourth one log-normal, and a noisy binary label."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n_rows, 28), dtype=np.float32)
    x[:, ::4] = np.exp(x[:, ::4] / 2)
    signal = (
        np.sin(2 * x[:, 1])
        + x[:, 2] * x[:, 3]
        + (x[:, 0] > 1.2) * x[:, 5]
        + np.abs(x[:, 6])
        - 0.8
        + 0.3 * x[:, 9:20:2].sum(axis=1)
    )
    return x, (signal + 0.7 * rng.logistic(size=n_rows) > 0).astype(np.float64)


def as_batches(x, labels):
    return [
        pa.record_batch(
            {
                "features": write_lists(x[top : top + BATCH_ROWS]),
                "label": labels[top : top + BATCH_ROWS],
            }
        )
        for top in range(0, len(x), BATCH_ROWS)
    ]
