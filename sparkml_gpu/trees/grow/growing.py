"""Grows one tree, level by level or best leaf first. Its nodes stay on the device."""

import heapq
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sparkml_gpu.devices.base import DeviceArray, HostArray
from sparkml_gpu.devices.cpu.native import core
from sparkml_gpu.devices.tree_data import (
    GAIN,
    NO_NODE,
    TOTALS,
    Bins,
    Layout,
    Level,
    NodeTable,
    Search,
    SplitRule,
)
from sparkml_gpu.devices.tree_kernels import TreeKernels
from sparkml_gpu.trees.grow.chance import may_draw_only_tested
from sparkml_gpu.trees.grow.growth import Growth, with_room
from sparkml_gpu.trees.grow.splitting import Offer, SplitFinder, Statistics

_FIRST_NODES = 256  # that there is room for


class Router:
    """Keeps track of which node each of some rows is in."""

    def __init__(
        self,
        kernels: TreeKernels,
        bins: Bins,
        layout: Layout,
        n_rows: int,
        max_depth: int | None = None,
    ) -> None:
        """`max_depth` is as for `TreeKernels.new_partition`."""
        self._kernels, self._bins, self._layout = kernels, bins, layout
        self.rows = kernels.new_partition(bins, layout, n_rows, _FIRST_NODES, max_depth)

    def start(self, draws: DeviceArray | None = None, drawn: bool = True) -> None:
        self._kernels.start_tree(self.rows, draws, drawn)

    def start_in_roots(self, sizes: HostArray) -> None:
        """The rows are in order of their root, and `sizes` says how many each root has."""
        self.start()
        ranges = np.column_stack([np.cumsum(sizes) - sizes, np.cumsum(sizes)])
        self.rows = self.rows._replace(ranges=self._kernels.device.to_device(ranges))

    def apply(self, table: NodeTable, nodes: DeviceArray) -> None:
        if len(table.rows) > len(self.rows.ranges):
            ranges = with_room(self._kernels.device, self.rows.ranges, len(table.rows))
            self.rows = self.rows._replace(ranges=ranges)
        self._kernels.split_rows(self._bins, self._layout, self.rows, table, nodes)

    def follow(self, growth: Growth, draws: DeviceArray | None = None) -> None:
        """Sends down a finished tree the rows that were not drawn for it, or all rows."""
        self.start(draws, drawn=False)
        for nodes in growth.levels:
            self.apply(growth.table, nodes)


class Limits(NamedTuple):
    max_depth: int
    features_a_node: int
    directions: HostArray | None = None  # as in `Search`, if anything bounds the steps
    longest_step: float = math.inf
    is_plain: bool = False  # whether every tree is grown whole, by levels, from histograms


# Takes some siblings out of a level at the given depth, to be grown elsewhere, and leaves the rest.
Divert = Callable[[NodeTable, Level, int], Level]


class Grower:
    def __init__(
        self, kernels: TreeKernels, finder: SplitFinder, n_rows: int, limits: Limits
    ) -> None:
        self._kernels, self._finder, self._limits = kernels, finder, limits
        self._device = device = kernels.device
        depth = limits.max_depth if limits.is_plain else None
        self.router = Router(kernels, finder.bins, finder.layout, n_rows, depth)
        self._root = device.to_device(np.zeros(1, np.int64))
        directions = limits.directions
        self._directions = None if directions is None else device.to_device(directions)
        self._offer = self._usual_offer = None
        if limits.features_a_node < (n_features := len(finder.layout.features)):
            every_feature = device.to_device(np.arange(n_features))
            self._offer = self._usual_offer = Offer(every_feature, limits.features_a_node)
        self._looks_again = may_draw_only_tested(
            finder.n_tested, n_features, limits.features_a_node
        )

    def start(self, draws: DeviceArray | None, features: HostArray | None = None) -> None:
        """`features` are the only ones that this tree may split on."""
        self.router.start(draws)
        self._finder.tree_started(draws)
        self._offer = self._usual_offer
        if features is not None:
            self._offer = Offer(self._device.to_device(features), self._limits.features_a_node)

    def plant(self, totals: DeviceArray, key: int, rule: SplitRule) -> Growth:
        """A tree of one node, whose `totals` are (planes, 2)."""
        row_size = TOTALS + totals.size + self._finder.mask_words
        table = NodeTable(self._device.empty((_FIRST_NODES, row_size), np.int64), len(totals))
        self._kernels.plant(table, totals, key, self._limits.longest_step, rule)
        return Growth(table, 1)

    def grow(self, growth: Growth, sums: Statistics, divert: Divert | None = None) -> None:
        """From roots whose rows `router` has. Afterwards it has them in the leaves."""
        n_roots, max_depth = growth.n_nodes, self._limits.max_depth
        level = Level(self._root if n_roots == 1 else self._device.to_device(np.arange(n_roots)))
        if self._limits.is_plain and not self._offer and 2 << max_depth <= _FIRST_NODES:
            root = Search(growth.table, level, None, sums.rule, self._directions)
            if grown := self._finder.grow_tree(root, self.router.rows, sums, max_depth):
                growth.n_nodes, growth.levels = grown
                return
        for depth in range(max_depth):
            if depth and divert:
                level = divert(growth.table, level, depth)
            if not len(level.nodes):
                break
            last = depth + 1 == max_depth
            search = Search(growth.table, level, None, sums.rule, self._directions)
            best = self._find(search, sums, not last)
            n_nodes = len(level.nodes)
            blind = (n_nodes if last else 2 * n_nodes) <= self._finder.blind_nodes
            parents, level = level.nodes, self._split(growth, search, best, blind)
            if not last:
                self._finder.rows_moved(self.router.rows, growth.table, parents)

    def grow_best_first(self, growth: Growth, sums: Statistics, max_leaves: int) -> None:
        """As `grow`, but it always splits the leaf of most gain; of equals, the oldest."""
        finder, to_host, to_device = self._finder, self._device.to_host, self._device.to_device
        level, depth = Level(self._root), 0
        waiting: list[tuple[Any, ...]] = []
        while len(growth.levels) + 1 < max_leaves:
            search = Search(growth.table, level, None, sums.rule, self._directions)
            if depth < self._limits.max_depth:
                keep = 2 * len(waiting) < finder.batch_size
                best = self._find(search, sums, keep)
                records, nodes = to_host(best), to_host(level.nodes)
                gaining = np.empty(len(nodes), bool)
                core.mark_gaining(growth.on_host(self._device), nodes, records, sums.rule, gaining)
                for slot in np.flatnonzero(gaining).tolist():
                    rank = -records[slot, GAIN], nodes[slot]
                    leaf = Level(level.nodes[slot : slot + 1]), best[slot : slot + 1], slot
                    heapq.heappush(waiting, (rank, depth + 1, *leaf, finder.parents))
            if not waiting:
                break
            _, depth, level, best, slot, finder.parents = heapq.heappop(waiting)
            children = self._split(growth, search._replace(level=level), best, blind=True)
            level = children._replace(parent_slots=to_device(np.array([slot])))

    def _find(self, search: Search, sums: Statistics, keep: bool) -> DeviceArray:
        """So that useless categories stunt no tree, a node whose draw is barren may try all."""
        finder, device, offer, rows = self._finder, self._device, self._offer, self.router.rows
        best = finder.find(search, rows, sums, offer, keep)
        if not self._looks_again or offer is None or offer.size == len(offer.features):
            return best
        barren = best[:, GAIN] == 0
        if finder.blind_nodes:
            places, nodes = slice(None), (search.level.nodes - NO_NODE) * barren + NO_NODE
        else:
            places = device.to_device(np.flatnonzero(device.to_host(barren)))
            nodes = search.level.nodes[places]
        if len(nodes):
            parents, everything = finder.parents, Offer(offer.features, len(offer.features))
            again = search._replace(level=Level(nodes))
            best[places] += finder.find(again, rows, sums, everything, False)
            finder.parents = parents
        return best

    def _split(self, growth: Growth, search: Search, best: DeviceArray, blind: bool) -> Level:
        """Splits the nodes that gain enough, and moves their rows.

        If `blind`, the host does not wait to learn how many those are, and leaves room for all.
        """
        nodes = search.level.nodes
        growth.make_room(self._device, 2 * len(nodes))
        search = Search(growth.table, *search[1:])
        level, counts = self._kernels.advance(search, best, growth.n_nodes)
        n_splits = len(nodes)
        if not blind:
            n_splits, n_open = self._device.to_host(counts).tolist()
            level = level.part(0, 2 * n_open)
        if n_splits:
            growth.n_nodes += 2 * n_splits
            growth.levels.append(nodes)
            self.router.apply(growth.table, nodes)
        return level
