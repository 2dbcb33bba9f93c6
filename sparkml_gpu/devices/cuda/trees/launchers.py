"""Chooses the grids of the tree kernels, and launches them."""

from collections.abc import Sequence

import numpy as np
from numpy import float64, int32, int64
from numpy.typing import DTypeLike

from sparkml_gpu.devices.base import Device, DeviceArray, HostArray
from sparkml_gpu.devices.cuda.device import CudaDevice
from sparkml_gpu.devices.cuda.kernels import Kernel, c_type
from sparkml_gpu.devices.tree_data import (
    CATEGORICAL,
    DIGIT_BITS,
    LEFT_SUMS,
    NEWTON,
    TALLY_SLOTS,
    Bins,
    Constraints,
    DenseBins,
    Forest,
    Layout,
    Loss,
    Partition,
    Paths,
    RawRows,
    SortedRows,
    SplitRule,
    Summand,
    Targets,
)
from sparkml_gpu.devices.tree_kernels import TreeKernels

_BLOCK, _HISTOGRAM_BLOCK, _WARP = 256, 1024, 32  # as in the kernels
_BLOCKS_A_MULTIPROCESSOR = 8
_SHARED_BYTES = 96 << 10  # two such blocks are resident on sm_90
_TILE_ROWS = 2048  # enough to outweigh a block's clearing and flushing of 256 bins a feature
_CANDIDATE_WORDS = 6
_MAX_GRID_Z = 65_535


def _kernel(file: str, name: str, *arrays: DeviceArray) -> Kernel:
    """A template is instantiated for the types of `arrays`."""
    types = ",".join(c_type(array.dtype) for array in arrays)
    return Kernel(f"trees/{file}.cu", f"{name}<{types}>" if arrays else name)


class CudaTreeKernels(TreeKernels):
    device: CudaDevice
    block_values = 1 << 24

    def __init__(self, device: Device) -> None:
        assert isinstance(device, CudaDevice)
        self.device = device
        self._upload = device.to_device
        self._most_blocks = _BLOCKS_A_MULTIPROCESSOR * device.multiprocessors
        self._shared_cells = min(_SHARED_BYTES, device.max_shared_bytes) // 16
        self._groups: dict[tuple[int, range, int], tuple[Layout, DeviceArray]] = {}

    def _over(self, n_items: int, kernel: Kernel, *args: DeviceArray) -> None:
        """Launches a kernel that strides over its items."""
        self.device.launch(kernel, min(-(-n_items // _BLOCK), self._most_blocks), _BLOCK, *args)

    def _node_grid(self, n_nodes: int, n_rows: int, tile_rows: int) -> tuple[int, int]:
        """Any one node may hold most of the rows, but blocks that find none still cost a little."""
        spare = max(4, 8 * self._most_blocks // n_nodes)
        return n_nodes, min(-(-n_rows // tile_rows), self._most_blocks, spare)

    def new_dense_bins(self, n_rows: int, n_features: int, dtype: DTypeLike) -> DenseBins:
        return DenseBins(self.device.empty((n_rows, n_features), dtype), None)

    def bin_dense(self, raw: RawRows, layout: Layout, bins: DenseBins, first_row: int) -> None:
        target = bins.by_row[first_row : first_row + raw.n_rows]
        kinds, cell_starts, _, table_starts, table, _ = layout.resident
        self._over(
            target.size,
            _kernel("binning", "bin_dense", raw.values, target),
            *(raw.values, int64(target.size), int64(raw.n_features)),
            *(kinds, cell_starts, table_starts, table, target),
        )

    def bin_sparse(self, raw: RawRows, layout: Layout, cells: DeviceArray) -> None:
        kinds, cell_starts, _, table_starts, table, _ = layout.resident
        self._over(
            cells.size,
            _kernel("binning", "bin_sparse"),
            *(raw.values, raw.indices, int64(cells.size)),
            *(kinds, cell_starts, table_starts, table, cells),
        )

    def gradients(
        self, loss: Loss, targets: Targets, output: int, pairs: DeviceArray | None, moments: bool
    ) -> DeviceArray:
        tallies = self.device.zeros((3, TALLY_SLOTS), int64)
        n_outputs, n_rows = targets.margins.shape
        self._over(
            n_rows,
            _kernel("gradients", "gradients"),
            *(int32(loss.code), float64(loss.parameter), *targets, int64(n_rows)),
            *(int32(n_outputs), int32(output), pairs, np.bool_(moments), tallies),
        )
        return tallies

    def sum_digits(
        self,
        values: DeviceArray,
        weights: DeviceArray,
        groups: DeviceArray,
        prefixes: HostArray,
        shift: int,
    ) -> DeviceArray:
        sums = self.device.zeros((len(prefixes), 1 << DIGIT_BITS), int64)
        self._over(
            len(values),
            _kernel("gradients", "sum_digits"),
            *(values, weights, groups, int64(len(values))),
            *(self._upload(prefixes), int32(shift), sums),
        )
        return sums

    def quantise(
        self, pairs: DeviceArray, scales: tuple[float, float], draws: DeviceArray | None
    ) -> DeviceArray:
        sums = self.device.zeros(2, int64)
        kernel, n_rows = _kernel("gradients", "quantise"), len(pairs)
        self._over(n_rows, kernel, pairs, int64(n_rows), *map(float64, scales), draws, sums)
        return sums

    def draw_rows(self, row_keys: DeviceArray, tree_key: int, limits: HostArray) -> DeviceArray:
        draws = self.device.empty(len(row_keys), np.uint8)
        self._over(
            len(draws),
            _kernel("gradients", "draw_rows"),
            *(row_keys, int64(len(draws)), np.uint64(tree_key)),
            *(self._upload(limits), int32(len(limits)), draws),
        )
        return draws

    def start_tree(self, rows: Partition, draws: DeviceArray | None, drawn: bool) -> None:
        rows.ranges[0].fill(0)
        kernel, n_rows = _kernel("partition", "start_tree"), rows.n_rows
        self._over(n_rows, kernel, draws, np.bool_(drawn), int64(n_rows), rows.rows, rows.ranges)

    def build_histograms(
        self,
        bins: Bins,
        layout: Layout,
        summands: Sequence[Summand],
        n_planes: int,
        rows: Partition,
        nodes: HostArray,
    ) -> DeviceArray:
        cells = layout.cells
        sums = self.device.zeros((len(nodes), n_planes, len(cells), 2), int64)
        where = rows.rows, rows.ranges, self._upload(nodes)
        for summand in summands:
            target = (
                int64(cells.start),
                int64(len(cells)),
                int32(summand.plane),
                int32(n_planes),
                sums,
            )
            if not isinstance(bins, DenseBins):
                self.device.launch(
                    _kernel("histograms", "add_sparse"),
                    self._node_grid(len(nodes), rows.n_rows, _BLOCK),
                    _BLOCK,
                    *(bins.offsets, bins.cells, summand.pairs, summand.row_planes, *where, *target),
                )
                continue
            n_used = 1 if summand.row_planes is None else n_planes - len(summands) + 1
            edges = self._feature_groups(layout, self._shared_cells // n_used)
            _, blocks = self._node_grid(len(nodes), rows.n_rows, _TILE_ROWS)
            blocks = min(blocks, 2 * self.device.multiprocessors)  # more would only flush more
            shared_cells = min(self._shared_cells, n_used * len(cells))
            for first in range(0, len(edges) - 1, _MAX_GRID_Z):
                some = edges[first : first + _MAX_GRID_Z + 1]
                self.device.launch(
                    _kernel("histograms", "add_dense", bins.by_row),
                    (len(nodes), blocks, len(some) - 1),
                    _HISTOGRAM_BLOCK,
                    *(bins.by_row, int64(bins.by_row.shape[1]), layout.resident.cell_starts, some),
                    *(int64(shared_cells), int64(n_used), summand.pairs, summand.row_planes),
                    *(*where, int64(_TILE_ROWS), *target),
                    shared_bytes=16 * shared_cells,
                )
        return sums

    def _feature_groups(self, layout: Layout, room: int) -> DeviceArray:
        """Edges of runs of features with at most `room` cells. A wider feature is alone."""
        key = id(layout.host), layout.features, room
        if key not in self._groups:
            starts, stop = layout.host.cell_starts, layout.features.stop
            edges = [layout.features.start]
            while edges[-1] < stop:
                fitting = np.searchsorted(starts, starts[edges[-1]] + room, "right") - 1
                edges.append(min(stop, max(int(fitting), edges[-1] + 1)))
            self._groups[key] = layout, self._upload(np.array(edges))  # holding it keeps its id
        return self._groups[key][1]

    def complete_zero_bins(self, sums: DeviceArray, layout: Layout, totals: HostArray) -> None:
        first, n_features = layout.features.start, len(layout.features)
        n_lines = sums.shape[0] * sums.shape[1]
        self._over(
            n_lines * n_features,
            _kernel("histograms", "complete_zero_bins"),
            *(sums, int64(n_lines), layout.resident.cell_starts[first:]),
            *(layout.resident.zero_bins[first:], int64(n_features), self._upload(totals)),
        )

    def with_siblings(
        self, built: DeviceArray, parents: DeviceArray, parent_slots: HostArray
    ) -> DeviceArray:
        both = self.device.empty((2 * len(built), *built.shape[1:]), int64)
        self._over(
            built.size,
            _kernel("histograms", "with_siblings"),
            *(built, parents, self._upload(parent_slots)),
            *(int64(len(built)), int64(built.size // len(built)), both),
        )
        return both

    def search(
        self,
        sums: DeviceArray,
        layout: Layout,
        totals: HostArray,
        allowed: HostArray | None,
        rule: SplitRule,
        mask_words: int,
        constraints: Constraints | None,
    ) -> DeviceArray:
        device = self.device
        n_nodes, n_planes, n_cells, _ = sums.shape
        first, n_features = layout.features.start, len(layout.features)
        cell_starts, kinds = layout.resident.cell_starts[first:], layout.resident.kinds[first:]
        shape = int64(n_cells), int32(n_planes), cell_starts
        device_totals, device_rule = self._upload(totals), self._upload(np.array(rule))
        orders = None
        if len(categorical := layout.of_kind(CATEGORICAL)):
            orders = device.empty((n_nodes, n_cells), int32)
            device.launch(
                _kernel("search", "order_categories"),
                n_nodes * len(categorical),
                _BLOCK,
                *(sums, *shape, self._upload(categorical - first), int64(len(categorical))),
                *(device_totals, device_rule, device.empty((n_nodes, n_cells), float64), orders),
            )
        chosen = None if allowed is None else self._upload(allowed[:, first : first + n_features])
        record_size = LEFT_SUMS + 2 * n_planes + mask_words
        if rule.criterion != NEWTON:
            return self._search_channels(
                "search_classes",
                (n_nodes, n_features, record_size),
                2 * n_planes,
                *(sums, *shape, kinds, layout.resident.table_starts[first:]),
                *(int64(first), int64(n_features), device_totals, chosen),
                *(orders, device_rule, int64(record_size)),
            )
        candidates = device.empty((n_nodes, n_features, _CANDIDATE_WORDS), int64)
        bounds = directions = None
        if constraints:
            bounds = self._upload(constraints.bounds)
            directions = self._upload(constraints.directions[first : first + n_features])
        self._over(
            n_nodes * n_features * _WARP,
            _kernel("search", "search_features"),
            *(sums, int64(n_nodes), *shape, kinds, int64(n_features), device_totals),
            *(chosen, orders, device_rule, bounds, directions, candidates),
        )
        best = device.zeros((n_nodes, record_size), int64)
        device.launch(
            _kernel("search", "pick_splits"),
            n_nodes,
            _WARP,
            *(candidates, *shape, kinds, int64(first), int64(n_features)),
            *(orders, int64(best.shape[1]), best),
        )
        return best

    def _search_channels(
        self, name: str, shape: tuple[int, int, int], n_channels: int, *args: DeviceArray
    ) -> DeviceArray:
        """The best of a record for each node and feature, which is the `shape` of all records."""
        n_nodes, n_features, record_size = shape
        records, best = self.device.zeros(shape, int64), self.device.empty(shape[::2], int64)
        kernel, grid = _kernel("channel_search", name), n_nodes * n_features
        self.device.launch(kernel, grid, _WARP, *args, records, shared_bytes=16 * n_channels)
        kernel = _kernel("channel_search", "pick_records")
        self.device.launch(
            kernel, n_nodes, _WARP, records, int64(n_features), int64(record_size), best
        )
        return best

    def split_rows(
        self, bins: Bins, layout: Layout, rows: Partition, splits: HostArray, masks: HostArray
    ) -> None:
        table, n_splits = self._upload(splits), len(splits)
        kernel = _kernel("partition", "open_children")
        self._over(n_splits, kernel, table, int64(n_splits), int64(rows.n_rows), rows.ranges)
        flat, offsets = (
            (bins.by_row, None) if isinstance(bins, DenseBins) else (bins.cells, bins.offsets)
        )
        self.device.launch(
            _kernel("partition", "split_rows", flat),
            self._node_grid(n_splits, rows.n_rows, _BLOCK),
            _BLOCK,
            *(flat, offsets, bins.members, int64(len(layout.host.kinds))),
            *(
                layout.resident.cell_starts,
                layout.resident.zero_bins,
                layout.resident.member_starts,
            ),
            *(table, self._upload(masks) if len(masks) else None, rows.rows, rows.ranges),
        )

    def load_dense_bins(self, by_row: HostArray) -> DenseBins:
        return DenseBins(self._upload(by_row), None)

    def sum_members(
        self,
        members: DeviceArray,
        words: range,
        masks: HostArray,
        summands: Sequence[Summand],
        n_planes: int,
        rows: Partition,
        nodes: HostArray,
    ) -> DeviceArray:
        sums = self.device.zeros((len(nodes), n_planes, 64 * len(words), 2), int64)
        own = members.reshape(-1)[words.start :], int64(members.shape[1])
        device_masks, where = self._upload(masks), (rows.rows, rows.ranges, self._upload(nodes))
        for summand in summands:
            self.device.launch(
                _kernel("histograms", "sum_members"),
                self._node_grid(len(nodes), rows.n_rows, _BLOCK),
                _BLOCK,
                *(*own, device_masks, int64(len(words)), summand.pairs, summand.row_planes),
                *(*where, int32(summand.plane), int32(n_planes), sums),
            )
        return sums

    def start_sorted(self, lists: SortedRows, draws: DeviceArray | None) -> None:
        n_lists, n_rows = lists.presorted.shape
        arguments = lists.presorted, int64(n_rows), draws, lists.entries
        self.device.launch(_kernel("sorted_lists", "start_sorted"), n_lists, _WARP, *arguments)

    def search_sorted(
        self,
        lists: SortedRows,
        summands: Sequence[Summand],
        rows: Partition,
        nodes: HostArray,
        totals: HostArray,
        allowed: HostArray | None,
        rule: SplitRule,
    ) -> DeviceArray:
        n_channels = totals[0].size
        return self._search_channels(
            "search_sorted",
            (len(nodes), len(lists.entries), LEFT_SUMS + n_channels),
            n_channels,
            *(lists.entries, *map(int64, lists.entries.shape), lists.features, lists.missing_ranks),
            *(summands[0].pairs, summands[0].row_planes),
            summands[1].pairs if len(summands) > 1 else None,
            *(rows.ranges, self._upload(nodes), self._upload(totals), int32(n_channels)),
            None if allowed is None else self._upload(allowed),
            self._upload(np.array(rule)),
        )

    def split_sorted(self, lists: SortedRows, rows: Partition, splits: HostArray) -> None:
        table, goes_left = self._upload(splits), self.device.empty(rows.n_rows, np.uint8)
        self.device.launch(
            _kernel("sorted_lists", "mark_sides"),
            self._node_grid(2 * len(splits), rows.n_rows, _BLOCK),
            _BLOCK,
            *(table, rows.rows, rows.ranges, goes_left),
        )
        self.device.launch(
            _kernel("sorted_lists", "split_sorted"),
            len(splits) * len(lists.entries),
            _WARP,
            *(lists.entries, *map(int64, lists.entries.shape), table, rows.ranges, goes_left),
        )

    def add_leaf_values(
        self, rows: Partition, leaves: HostArray, values: HostArray, margins: DeviceArray
    ) -> None:
        self.device.launch(
            _kernel("partition", "add_leaf_values"),
            self._node_grid(len(leaves), rows.n_rows, _BLOCK),
            _BLOCK,
            *(rows.rows, rows.ranges, self._upload(leaves), self._upload(values), margins),
        )

    def score(self, forest: Forest, raw: RawRows, base: HostArray) -> DeviceArray:
        margins = self.device.empty((raw.n_rows, len(base)), float64)
        self._over(
            raw.n_rows,
            _kernel("scoring", "score", raw.values),
            *(raw.values, raw.offsets, raw.indices, raw.members),
            *(int64(raw.n_rows), int64(raw.n_features)),
            *(int32(len(forest.roots)), int32(len(base)), int32(forest.values.shape[1])),
            *(self._upload(base), *forest, margins),
        )
        return margins

    def contributions(
        self, forest: Forest, paths: Paths, raw: RawRows, n_outputs: int, n_slots: int
    ) -> DeviceArray:
        sums = self.device.zeros((n_outputs, n_slots, raw.n_rows), float64)
        self._over(
            raw.n_rows,
            _kernel("contributions", "add_contributions", raw.values),
            *(raw.values, raw.offsets, raw.indices, raw.members),
            *(int64(raw.n_rows), int64(raw.n_features), int64(len(paths.nodes)), int64(n_slots)),
            *(int32(len(paths.points)), int32(forest.values.shape[1])),
            *(*forest[2:], *paths, sums),
        )
        return sums
