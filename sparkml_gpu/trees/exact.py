"""Exact splits: every threshold between distinct values, on a worker that holds all the rows.

Rows are routed by rank, as if each distinct value had a bin. Categories and sets have no order to
sort by, and are split from histograms as ever.
"""

import numpy as np

from sparkml_gpu.arrays.matrices import offsets_from_lengths, transposed
from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.tree_data import (
    NUMERIC,
    DenseBins,
    Layout,
    Partition,
    SortedRows,
    better_records,
)
from sparkml_gpu.trees.dataset import Dataset
from sparkml_gpu.trees.splitting import FeatureChooser, Level, SplitFinder, Statistics
from sparkml_gpu.trees.transfer import dense_bins_on_host
from sparkml_gpu.trees.worker import Worker

_RECORD_BYTES_A_BATCH = 64 << 20  # a GPU holds a record for each node and feature


class ExactFinder(SplitFinder):
    def __init__(self, worker: Worker, data: Dataset, n_planes: int, budget_bytes: int) -> None:
        super().__init__(worker, data, n_planes, budget_bytes)
        assert data.values is not None
        device, binned = worker.kernels.device, data.layout.host
        self._numeric = data.layout.of_kind(NUMERIC)
        self._is_masked = (binned.kinds != NUMERIC).view(np.uint8)
        self.ranks = dense_bins_on_host(device, data.training.bins, data.layout).astype(
            np.uint32, order="F"
        )
        n_rows = len(self.ranks)
        presorted = np.empty((len(self._numeric), n_rows), np.int64)
        tables = [np.empty(0)] * len(binned.kinds)
        n_cells = np.diff(binned.cell_starts)
        by_feature = transposed(data.values, data.values.dtype)
        for entries, feature in zip(presorted, self._numeric, strict=True):
            order, ranks, tables[feature] = _rank(by_feature[feature])
            entries[:] = ranks << 32 | order
            self.ranks[order, feature] = ranks
            n_cells[feature] = len(tables[feature]) + 1
        del by_feature

        by_rank = binned._replace(
            cell_starts=offsets_from_lengths(n_cells),
            table_starts=offsets_from_lengths(np.array([len(table) for table in tables])),
            table=np.concatenate(tables),  # the distinct values themselves
        )
        self.layout = Layout.on(device, by_rank)
        no_rows = device.empty((0, 0), np.uint32)  # ranks only partition, and make no histograms
        self.bins = DenseBins(no_rows, device.to_device(self.ranks.T), data.training.bins.members)
        self.lists = SortedRows(
            device.to_device(self._numeric),
            device.to_device(n_cells[self._numeric] - 1),
            device.to_device(presorted),
            device.empty((len(presorted), 2 * n_rows), np.int64),
        )

    def find(
        self, level: Level, rows: Partition, sums: Statistics, choose: FeatureChooser
    ) -> HostArray:
        def only_masked(keys: HostArray) -> HostArray:
            allowed = choose(keys)
            masked = np.tile(self._is_masked, (len(keys), 1))
            return masked if allowed is None else np.asarray(masked & allowed)

        n_nodes = len(level.nodes)
        best = (
            super().find(level, rows, sums, only_masked)
            if self._is_masked.any()
            else self._no_splits(n_nodes)
        )
        if not len(self._numeric):
            return best
        found = self._no_splits(n_nodes)
        size = max(1, _RECORD_BYTES_A_BATCH // (found[0].nbytes * len(self._numeric)))
        for batch in (slice(start, start + size) for start in range(0, n_nodes, size)):
            allowed = choose(level.keys[batch])
            allowed = None if allowed is None else allowed.take(self._numeric, axis=1)
            where = rows, level.nodes[batch], level.totals[batch]
            records = self._kernels.search_sorted(
                self.lists, sums.summands, *where, allowed, sums.rule
            )
            found[batch, : records.shape[1]] = self._kernels.device.to_host(records)
        return better_records(best, found)

    def thresholds(self, features: HostArray, bins: HostArray) -> HostArray:
        """Midway between the node's own values, or the lower one where no float lies between."""
        low = super().thresholds(features, bins & 0xFFFFFFFF)
        high = super().thresholds(features, bins >> 32)
        only_missing_right = bins >> 32 == np.diff(self.layout.host.table_starts)[features]
        with np.errstate(invalid="ignore"):
            middle = low / 2 + high / 2
        return np.where(
            only_missing_right, np.inf, np.where((low <= middle) & (middle < high), middle, low)
        )

    def tree_started(self, draws: DeviceArray | None) -> None:
        self._kernels.start_sorted(self.lists, draws)

    def rows_moved(self, rows: Partition, splits: HostArray) -> None:
        self._kernels.split_sorted(self.lists, rows, splits)


def _rank(values: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """The rows in order of value, the rank of each of those, and the distinct values."""
    n_present = len(values) - np.count_nonzero(missing := np.isnan(values))
    values = np.add(values, 0.0, dtype=np.float64)  # one zero
    values[missing] = np.nan  # without a sign, so that it comes last
    # Sorting integers is several times faster than argsort, so the row replaces a key's last bits.
    bits, row_mask = values.view(np.int64), (1 << len(values).bit_length()) - 1
    keys = (bits ^ (bits >> 63 & np.iinfo(np.int64).max)) & ~row_mask | np.arange(len(values))
    keys.sort()
    order = keys & row_mask
    ordered = values.take(order[:n_present])
    if (ordered[1:] < ordered[:-1]).any():  # those bits mattered
        moves = np.argsort(ordered, kind="stable")
        order[:n_present], ordered = order[moves], ordered[moves]
    is_new = np.zeros(len(values), bool)
    is_new[1:n_present] = ordered[1:] != ordered[:-1]
    is_new[:1] = is_new[n_present : n_present + 1] = True
    return order, np.cumsum(is_new) - 1, ordered[is_new[:n_present]]
