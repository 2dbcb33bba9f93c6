"""Chooses the grids of the tree kernels, and launches them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy import float64, int32, int64, uint32
from numpy.typing import DTypeLike

from sparkml_gpu.devices.base import Device, DeviceArray, HostArray
from sparkml_gpu.devices.cuda.device import BLOCK, FULL_BLOCK, WARP, CudaDevice
from sparkml_gpu.devices.cuda.kernels import Kernel, c_type
from sparkml_gpu.devices.tree_data import (
    CATEGORICAL,
    DIGIT_BITS,
    LEFT_CHILD,
    LEFT_SUMS,
    NEWTON,
    SQUARES_WORDS,
    TALLY_SLOTS,
    Bins,
    DenseBins,
    Forest,
    Layout,
    Level,
    Loss,
    NodeTable,
    Partition,
    Paths,
    RawRows,
    Search,
    SortedRows,
    SplitRule,
    Summand,
    Targets,
)
from sparkml_gpu.devices.tree_kernels import TreeKernels

_QUAD = 4  # as in histograms.cu
_ROWS_A_THREAD, _NODE_COST = 2048 // BLOCK, 256  # LEAST_SHARE and NODE_COST of shares.cuh
_PAIR_BYTES = 16
_LEAST_PIECE = 1024  # entries of a sorted list that repay a warp of their own
_CANDIDATE_WORDS = 6


def _kernel(file: str, name: str, *arguments: DeviceArray | bool) -> Kernel:
    """A template is instantiated for flags, and for the types of arrays."""
    spelled = ",".join(
        str(each).lower() if isinstance(each, bool) else c_type(each.dtype) for each in arguments
    )
    return Kernel(f"trees/{file}.cu", f"{name}<{spelled}>" if arguments else name)


def _at(table: NodeTable, nodes: DeviceArray) -> tuple[DeviceArray, int64, DeviceArray]:
    """The arguments by which a kernel finds these nodes' rows of the table."""
    return table.rows, int64(table.rows.shape[1]), nodes


def _allowed_from(allowed: DeviceArray | None, first: int) -> tuple[DeviceArray | None, int64]:
    if allowed is None:
        return None, int64(0)
    return allowed.reshape(-1)[first:], int64(allowed.shape[1])


def _feature_groups(layout: Layout, room: int, bin_bytes: int) -> tuple[int, int, int]:
    """The groups, the features in each, and their bins that shared memory of `room` cells holds."""
    features = layout.features
    span = features.stop - features.start // _QUAD * _QUAD
    most_bins = int(np.diff(layout.host.cell_starts[features.start : features.stop + 1]).max())
    most_bins = min(most_bins, 256**bin_bytes)  # no row is in a missing bin beyond these
    # One feature of very many categories is not worth narrower groups for all the others.
    wanted_bins = min(most_bins, max(256, len(layout.cells) // len(features)))
    width = WARP
    while width > _QUAD and (width * wanted_bins > room or width >= 2 * span):
        width //= 2
    return -(-span // width), width, min(most_bins, room // width)


class CudaTreeKernels(TreeKernels):
    device: CudaDevice
    block_values = 1 << 24
    cached_bytes = 1 << 30
    blind_nodes = 256
    skips_features = False

    def __init__(self, device: Device) -> None:
        assert isinstance(device, CudaDevice)
        self.device = device
        self._upload, self._over = device.to_device, device.launch_over
        self._rule_on_device = partial(device.constant, float64)

    def _line_up(
        self, rows: Partition, nodes: DeviceArray, to_clear: DeviceArray | None = None
    ) -> tuple[DeviceArray, DeviceArray, int64]:
        """The arguments by which a kernel finds its share of these nodes' rows."""
        line, n_nodes = self.device.empty((3, len(nodes)), int64), int64(len(nodes))
        size = 0 if to_clear is None else to_clear.size
        arguments = rows.ranges, nodes, n_nodes, line, to_clear, int64(size)
        self._over(max(1, size), _kernel("partition", "line_up"), *arguments)
        return rows.rows, line, n_nodes

    def _n_shares(self, rows: Partition, n_nodes: int) -> int:
        return self.device.blocks_over(-(-(rows.n_rows + _NODE_COST * n_nodes) // _ROWS_A_THREAD))

    def new_dense_bins(self, n_rows: int, n_features: int, dtype: DTypeLike) -> DenseBins:
        by_row = self.device.empty((n_rows, n_features + -n_features % _QUAD), dtype)
        return DenseBins(by_row, self.device.empty((n_features, n_rows), dtype))

    def bin_dense(self, raw: RawRows, layout: Layout, bins: DenseBins, first_row: int) -> None:
        kinds, cell_starts, _, table_starts, table, _ = layout.resident
        n_rows, row_size = map(int64, bins.by_row.shape)
        self._over(
            raw.values.size,
            _kernel("binning", "bin_dense", raw.values, bins.by_row),
            *(raw.values, int64(raw.values.size), int64(raw.n_features)),
            *(kinds, cell_starts, table_starts, table, bins.by_row[first_row:], row_size),
            *(bins.by_feature.reshape(-1)[first_row:], n_rows),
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
        self,
        loss: Loss,
        targets: Targets,
        output: int,
        pairs: DeviceArray | None,
        moments: DeviceArray | None = None,
    ) -> DeviceArray:
        tallies = self.device.zeros((3 + (moments is not None), TALLY_SLOTS), int64)
        n_outputs, n_rows = targets.margins.shape

        def launch(target: DeviceArray | None, of_moments: bool, own: DeviceArray) -> None:
            self.device.launch_combining(
                n_rows,
                _kernel("gradients", "gradients"),
                *(int32(loss.code), float64(loss.parameter), *targets, int64(n_rows)),
                *(int32(n_outputs), int32(output), target, np.bool_(of_moments), own),
            )

        launch(pairs, False, tallies)
        if moments is not None:  # a fourth tally would not fit in a block's shared memory
            launch(moments, True, tallies[3])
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
        self.device.launch_combining(
            len(values),
            _kernel("gradients", "sum_digits"),
            *(values, weights, groups, int64(len(values))),
            *(self._upload(prefixes), int32(shift), sums),
        )
        return sums

    def quantise(
        self,
        floats: DeviceArray,
        scales: tuple[float, float],
        draws: DeviceArray | None,
        pairs: DeviceArray,
        sums: DeviceArray,
    ) -> None:
        arguments = floats, int64(len(floats)), *map(float64, scales), draws, pairs, sums
        self._over(len(floats), _kernel("gradients", "quantise"), *arguments)

    def draw_rows(self, row_keys: DeviceArray, tree_key: int, limits: HostArray) -> DeviceArray:
        draws = self.device.empty(len(row_keys), np.uint8)
        self._over(
            len(draws),
            _kernel("gradients", "draw_rows"),
            *(row_keys, int64(len(draws)), np.uint64(tree_key)),
            self.device.constant(np.uint64, tuple(limits.tolist())),
            *(int32(len(limits)), draws),
        )
        return draws

    def start_tree(self, rows: Partition, draws: DeviceArray | None, drawn: bool) -> None:
        if draws is not None or not rows.n_rows:
            rows.ranges[0].fill(0)
        arguments = draws, np.bool_(drawn), int64(rows.n_rows), rows.rows, rows.ranges
        self._over(rows.n_rows, _kernel("partition", "start_tree"), *arguments)

    def plant(
        self, table: NodeTable, totals: DeviceArray, key: int, longest_step: float, rule: SplitRule
    ) -> None:
        root = totals, int64(totals.size), np.uint64(key), float64(longest_step)
        kernel = _kernel("nodes", "plant")
        self.device.launch(kernel, 1, 1, table.rows, *root, self._rule_on_device(rule))

    def choose_features(
        self, table: NodeTable, nodes: DeviceArray, offered: DeviceArray, size: int, n_features: int
    ) -> DeviceArray:
        allowed = self.device.zeros((len(nodes), n_features), np.uint8)
        sizes = map(int64, (len(offered), size, n_features))
        kernel = _kernel("nodes", "choose_features")
        self.device.launch(kernel, len(nodes), WARP, *_at(table, nodes), offered, *sizes, allowed)
        return allowed

    def build_histograms(
        self,
        bins: Bins,
        layout: Layout,
        summands: Sequence[Summand],
        n_planes: int,
        rows: Partition,
        nodes: DeviceArray,
        allowed: DeviceArray | None = None,
    ) -> DeviceArray:
        device, cells, features = self.device, layout.cells, layout.features
        sums = device.empty((len(nodes), n_planes, len(cells), 2), int64)
        where, n_shares = self._line_up(rows, nodes, sums), self._n_shares(rows, len(nodes))
        for summand in summands:
            added = summand.pairs, summand.row_planes, *where
            target = int64(len(cells)), int32(summand.plane), int32(n_planes), sums
            if not isinstance(bins, DenseBins):
                kernel, source = _kernel("histograms", "add_sparse"), (bins.offsets, bins.cells)
                arguments = *source, int64(cells.start), *added, *target
                device.launch(kernel, (1, n_shares), FULL_BLOCK, *arguments)
                continue
            n_used = 1 if summand.row_planes is None else n_planes - len(summands) + 1
            cell_bytes = n_used * _PAIR_BYTES // (1 + summand.is_narrow)
            room = device.max_shared_bytes // cell_bytes
            n_groups, width, shared_bins = _feature_groups(layout, room, bins.by_row.itemsize)
            # A block fills a multiprocessor, and each one more costs a flush.
            filling = max(1, min(n_groups, 4) * device.multiprocessors // n_groups)
            device.launch(
                _kernel("histograms", "add_dense", bins.by_row, summand.is_narrow),
                (n_groups, min(n_shares, filling)),
                FULL_BLOCK,
                *(bins.by_row, uint32(bins.by_row.shape[1]), layout.resident.cell_starts),
                *(int32(features.start), int32(features.stop), int32(width)),
                *(uint32(shared_bins), uint32(n_used), *added, *target),
                shared_bytes=cell_bytes * shared_bins * width,
            )
        return sums

    def complete_zero_bins(
        self, sums: DeviceArray, layout: Layout, table: NodeTable, nodes: DeviceArray
    ) -> None:
        first, n_features = layout.features.start, len(layout.features)
        n_lines = len(nodes) * table.n_planes
        self._over(
            n_lines * n_features * WARP,
            _kernel("histograms", "complete_zero_bins"),
            *(sums, int64(n_lines), int32(table.n_planes), layout.resident.cell_starts[first:]),
            *(layout.resident.zero_bins[first:], int64(n_features), *_at(table, nodes)),
        )

    def _with_siblings(
        self, built: DeviceArray, parents: DeviceArray, parent_slots: DeviceArray
    ) -> DeviceArray:
        """Each built histogram, followed by its parent's less itself."""
        both = self.device.empty((2 * len(built), *built.shape[1:]), int64)
        sizes = int64(len(built)), int64(built.size // len(built))
        kernel = _kernel("histograms", "with_siblings")
        self._over(built.size, kernel, built, parents, parent_slots, *sizes, both)
        return both

    def sum_squares(self, summand: Summand, rows: Partition, wanted: Search) -> DeviceArray:
        nodes = wanted.level.nodes
        squares = self.device.empty((len(nodes), SQUARES_WORDS), int64)
        self.device.launch(
            _kernel("chance", "sum_squares"),
            (1, self._n_shares(rows, len(nodes))),
            BLOCK,
            *(summand.pairs, summand.row_planes, *self._line_up(rows, nodes, squares)),
            *(*_at(wanted.table, nodes), self._rule_on_device(wanted.rule), squares),
        )
        return squares

    def search(
        self,
        built: DeviceArray,
        parents: Any,
        layout: Layout,
        wanted: Search,
        best: DeviceArray,
        keep: bool,
    ) -> Any:
        device, (table, level, allowed, rule, directions, squares) = self.device, wanted
        sums = built if parents is None else self._with_siblings(built, parents, level.parent_slots)
        n_nodes, n_planes, n_cells, _ = sums.shape
        first, n_features = layout.features.start, len(layout.features)
        cell_starts, kinds = layout.resident.cell_starts[first:], layout.resident.kinds[first:]
        shape, nodes = (int64(n_cells), int32(n_planes), cell_starts), _at(table, level.nodes)
        device_rule, orders = self._rule_on_device(rule), None
        if categorical := tuple((layout.of_kind(CATEGORICAL) - first).tolist()):
            orders = device.empty((n_nodes, n_cells), int32)
            device.launch(
                _kernel("search", "order_categories"),
                n_nodes * len(categorical),
                BLOCK,
                *(sums, *shape, device.constant(int64, categorical), int64(len(categorical))),
                *(*nodes, device_rule, device.empty((n_nodes, n_cells), float64), orders),
            )
        judged = *nodes, *_allowed_from(allowed, first), orders, device_rule, squares
        if rule.criterion != NEWTON:
            self._search_channels(
                "search_classes",
                (None, n_nodes, n_features),
                2 * n_planes,
                best,
                *(sums, *shape, kinds, layout.resident.table_starts[first:]),
                *(int64(first), int64(n_features), *judged, int64(best.shape[1])),
            )
            return sums if keep else None
        candidates = device.empty((n_nodes, n_features, _CANDIDATE_WORDS), int64)
        self._over(
            n_nodes * n_features * WARP,
            _kernel("search", "search_features"),
            *(sums, int64(n_nodes), *shape, kinds, int64(n_features), *judged),
            *(None if directions is None else directions[first:], candidates),
        )
        device.launch(
            _kernel("search", "pick_splits"),
            n_nodes,
            WARP,
            *(candidates, *shape, kinds, int64(first), int64(n_features)),
            *(orders, int64(best.shape[1]), best),
        )
        return sums if keep else None

    def _search_channels(
        self,
        name: str,
        pieces: tuple[DeviceArray | None, int, int],
        n_channels: int,
        best: DeviceArray,
        *args: DeviceArray,
    ) -> None:
        """Writes each node's best record. `pieces` is as from `_pieces`, or one for each node."""
        (pieced, n_pieces, n_features), (n_nodes, record_size) = pieces, best.shape
        records = self.device.zeros((n_pieces * n_features, record_size), int64)
        kernel, grid = _kernel("channel_search", name), len(records)
        self.device.launch(kernel, grid, WARP, *args, records, shared_bytes=24 * n_channels)
        kernel, sizes = _kernel("channel_search", "pick_records"), (n_features, record_size)
        self.device.launch(kernel, n_nodes, WARP, records, pieced, *map(int64, sizes), best)

    def advance(
        self, wanted: Search, best: DeviceArray, first_child: int
    ) -> tuple[Level, DeviceArray]:
        empty, table, nodes = self.device.empty, wanted.table, wanted.level.nodes
        level, counts = (
            Level(empty(2 * len(nodes), int64), empty(len(nodes), int64)),
            empty(2, int64),
        )
        self.device.launch(
            _kernel("nodes", "advance"),
            1,
            WARP,
            *(table.rows, int64(table.rows.shape[1]), int64(2 * table.n_planes)),
            *(nodes, int64(len(nodes)), best, int64(first_child), wanted.directions),
            *(self._rule_on_device(wanted.rule), *level, counts),
        )
        return level, counts

    def split_rows(
        self, bins: Bins, layout: Layout, rows: Partition, table: NodeTable, nodes: DeviceArray
    ) -> None:
        device, n_nodes, n_rows = self.device, int64(len(nodes)), int64(rows.n_rows)
        line, kernel = device.empty((3, len(nodes)), int64), _kernel("partition", "open_children")
        device.launch(kernel, 1, WARP, *_at(table, nodes), n_nodes, n_rows, rows.ranges, line)
        flat, offsets = (
            (bins.by_feature, None) if isinstance(bins, DenseBins) else (bins.cells, bins.offsets)
        )
        kinds, cell_starts, zero_bins, _, _, member_starts = layout.resident
        device.launch(
            _kernel("partition", "split_rows", flat),
            (1, self._n_shares(rows, len(nodes))),
            BLOCK,
            *(flat, offsets, bins.members, n_rows, int64(len(kinds))),
            *(kinds, cell_starts, zero_bins, member_starts),
            *(table.rows, int64(table.rows.shape[1]), int64(table.first_mask)),
            *(nodes, line, n_nodes, *rows),
        )

    def load_dense_bins(self, by_row: HostArray) -> DenseBins:
        padded = np.pad(by_row, [(0, 0), (0, -by_row.shape[1] % _QUAD)])
        return DenseBins(self._upload(padded), self._upload(by_row.T))

    def sum_members(
        self,
        members: DeviceArray,
        words: range,
        masks: HostArray,
        summands: Sequence[Summand],
        n_planes: int,
        rows: Partition,
        nodes: DeviceArray,
    ) -> DeviceArray:
        sums = self.device.empty((len(nodes), n_planes, 64 * len(words), 2), int64)
        own = members.reshape(-1)[words.start :], int64(members.shape[1])
        device_masks, where = self._upload(masks), self._line_up(rows, nodes, sums)
        for summand in summands:
            self.device.launch(
                _kernel("histograms", "sum_members"),
                (1, self._n_shares(rows, len(nodes))),
                FULL_BLOCK,
                *(*own, device_masks, int64(len(words)), summand.pairs, summand.row_planes),
                *(*where, int32(summand.plane), int32(n_planes), sums),
            )
        return sums

    def _pieces(self, lists: SortedRows, ranges: HostArray) -> tuple[DeviceArray, int, int]:
        """The table that pieces.cuh takes for nodes of these ranges, its pieces, and the lists."""
        n_lists, n_rows = lists.presorted.shape
        n_warps = 64 * self.device.multiprocessors  # at least two turns for each
        length = max(_LEAST_PIECE, n_rows * n_lists // n_warps)
        table = np.zeros((len(ranges) + 1, 3), int64)
        table[1:, 0] = np.maximum(1, (ranges[:, 1] - ranges[:, 0]) // length).cumsum()
        table[:-1, 1:] = ranges
        return self._upload(table), int(table[-1, 0]), n_lists

    def _deal_sorted(
        self,
        lists: SortedRows,
        source: DeviceArray,
        ranges: HostArray,
        flags: DeviceArray | None,
        places: HostArray,
    ) -> None:
        pieced, n_pieces, n_lists = self._pieces(lists, ranges)
        lefts, launch = self.device.empty(n_pieces * n_lists, int64), self.device.launch
        dealt = pieced, int64(len(ranges)), source, *map(int64, source.shape), flags, lefts
        launch(_kernel("sorted_lists", "count_lefts"), len(lefts), WARP, *dealt)
        target = self._upload(places), lists.entries, int64(lists.entries.shape[1])
        launch(_kernel("sorted_lists", "deal_sorted"), len(lefts), WARP, *dealt, *target)

    def start_sorted(self, lists: SortedRows, draws: DeviceArray | None) -> None:
        everything = np.array([[0, lists.presorted.shape[1]]])
        self._deal_sorted(lists, lists.presorted, everything, draws, np.array([[0, -1]]))

    def search_sorted(
        self, lists: SortedRows, summands: Sequence[Summand], rows: Partition, wanted: Search
    ) -> DeviceArray:
        device, (table, (nodes, _), allowed, rule, *_) = self.device, wanted
        pieced, n_pieces, n_lists = pieces = self._pieces(lists, device.to_host(rows.ranges[nodes]))
        n_channels = 2 * table.n_planes
        sums = device.empty((n_pieces * n_lists, n_channels), int64)
        steps = (
            *(pieced, int64(len(nodes)), lists.entries, *map(int64, lists.entries.shape)),
            *(lists.features, lists.missing_ranks, summands[0].pairs, summands[0].row_planes),
            summands[1].pairs if len(summands) > 1 else None,
            *(int32(n_channels), *_allowed_from(allowed, 0), sums),
        )
        device.launch(_kernel("channel_search", "sum_pieces"), len(sums), WARP, *steps)
        best = device.empty((len(nodes), LEFT_SUMS + n_channels), int64)
        judged = *_at(table, nodes), self._rule_on_device(rule)
        self._search_channels("search_sorted", pieces, n_channels, best, *steps, *judged)
        return best

    def split_sorted(
        self, lists: SortedRows, rows: Partition, table: NodeTable, nodes: DeviceArray
    ) -> None:
        to_host = self.device.to_host
        lefts, ranges = map(to_host, (table.rows[:, LEFT_CHILD][nodes], rows.ranges[nodes]))
        if not len(ranges := ranges[lefts > 0]):
            return
        children = self._upload((lefts[lefts > 0, None] + np.arange(2)).ravel())
        goes_left = self.device.empty(rows.n_rows, np.uint8)
        self.device.launch(
            _kernel("sorted_lists", "mark_sides"),
            (1, self._n_shares(rows, len(children))),
            BLOCK,
            *(*self._line_up(rows, children), goes_left),
        )
        places = to_host(rows.ranges[children])[:, 0]
        self._deal_sorted(lists, lists.entries, ranges, goes_left, places)

    def list_leaves(
        self, table: NodeTable, centre: float = 0.0, factor: float = 1.0
    ) -> tuple[DeviceArray, DeviceArray]:
        n_nodes, row_size = table.rows.shape
        leaves, values = self.device.empty(n_nodes, int64), self.device.empty(n_nodes, float64)
        sizes, kernel = (int64(row_size), int64(n_nodes)), _kernel("nodes", "list_leaves")
        scalars = float64(centre), float64(factor)
        self._over(n_nodes, kernel, table.rows, *sizes, *scalars, leaves, values)
        return leaves, values

    def add_leaf_values(
        self, rows: Partition, leaves: DeviceArray, values: DeviceArray, margins: DeviceArray
    ) -> None:
        self.device.launch(
            _kernel("partition", "add_leaf_values"),
            (1, self._n_shares(rows, len(leaves))),
            BLOCK,
            *(*self._line_up(rows, leaves), values, margins),
        )

    def score(self, forest: Forest, raw: RawRows, base: HostArray) -> DeviceArray:
        margins = self.device.empty((raw.n_rows, len(base)), float64)
        row_bytes = BLOCK * raw.n_features * raw.values.itemsize
        on_chip = raw.offsets is None and 2 * row_bytes <= self.device.max_shared_bytes
        self._over(
            raw.n_rows,
            _kernel("scoring", "score", raw.values, on_chip),
            *(raw.values, raw.offsets, raw.indices, raw.members),
            *(int64(raw.n_rows), int64(raw.n_features)),
            *(int32(len(forest.roots)), int32(len(base)), int32(forest.values.shape[1])),
            *(self._upload(base), *forest, margins),
            shared_bytes=row_bytes if on_chip else 0,
        )
        return margins

    def contributions(
        self, forest: Forest, paths: Paths, raw: RawRows, n_outputs: int, n_slots: int
    ) -> DeviceArray:
        sums = self.device.zeros((n_outputs, n_slots, raw.n_rows), float64)
        n_nodes, n_points = len(paths.nodes), len(paths.points)
        slopes = self.device.empty((n_nodes + 1, n_points), float64)
        self._over(
            slopes.size,
            _kernel("contributions", "list_slopes"),
            *(paths.shares, int64(n_nodes), paths.points, paths.point_weights),
            *(int32(n_points), slopes),
        )
        self._over(
            raw.n_rows,
            _kernel("contributions", "add_contributions", raw.values),
            *(raw.values, raw.offsets, raw.indices, raw.members),
            *(int64(raw.n_rows), int64(raw.n_features), int64(n_nodes), int64(n_slots)),
            *(int32(n_points), int32(forest.values.shape[1])),
            *(*forest[2:], *paths[:-1], slopes, sums),
        )
        return sums
