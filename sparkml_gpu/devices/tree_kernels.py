"""The kernels that a device supplies for trees. Every device returns the same bits."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from sparkml_gpu.devices.base import DeviceArray, HostArray, Kernels
from sparkml_gpu.devices.tree_data import (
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


class TreeKernels(Kernels):
    """Shapes and constants are in `tree_data`. No method waits, unless it says so."""

    implementations: ClassVar = {
        "cpu": "sparkml_gpu.devices.cpu.trees:CpuTreeKernels",
        "cuda": "sparkml_gpu.devices.cuda.trees:CudaTreeKernels",
    }
    block_values: int  # merge batches up to this many values before calling a kernel
    cached_bytes: int  # of histograms, that are best built and searched at a time
    blind_nodes: int  # up to so many, room for nodes that may not exist costs less than a wait
    skips_features: bool  # whether `build_histograms` saves the work of those not allowed

    @abstractmethod
    def new_dense_bins(self, n_rows: int, n_features: int, dtype: DTypeLike) -> DenseBins: ...

    @abstractmethod
    def bin_dense(self, raw: RawRows, layout: Layout, bins: DenseBins, first_row: int) -> None: ...

    @abstractmethod
    def bin_sparse(self, raw: RawRows, layout: Layout, cells: DeviceArray) -> None:
        """Writes the cell of each stored value."""

    @abstractmethod
    def gradients(
        self,
        loss: Loss,
        targets: Targets,
        output: int,
        pairs: DeviceArray | None,
        moments: DeviceArray | None = None,
    ) -> DeviceArray:
        """Writes float64 bits: (gradient, hessian) to `pairs`, (1, weight * slope**2) to `moments`.

        Returns tallies: of both magnitudes of the pairs, of the weighted losses for output 0, and
        of any moments.
        """

    @abstractmethod
    def sum_digits(
        self,
        values: DeviceArray,
        weights: DeviceArray,
        groups: DeviceArray,
        prefixes: HostArray,
        shift: int,
    ) -> DeviceArray:
        """One pass of a radix selection: int64, (groups, 2**DIGIT_BITS).

        A value's key is a uint64 in the order of the floats. Where it agrees with its group's
        prefix above the digit at `shift`, its int64 weight is added to that digit. `groups` has
        whole numbers as float64, and -1 for a row in none.
        """

    @abstractmethod
    def quantise(
        self,
        floats: DeviceArray,
        scales: tuple[float, float],
        draws: DeviceArray | None,
        pairs: DeviceArray,
        sums: DeviceArray,
    ) -> None:
        """Writes fixed point, times `draws`, to `pairs`, which may be `floats`. Adds to `sums`.

        A positive hessian becomes at least 1.
        """

    @abstractmethod
    def draw_rows(self, row_keys: DeviceArray, tree_key: int, limits: HostArray) -> DeviceArray:
        """uint8: how many of the uint64 `limits` lie above each row's hash for this tree."""

    def new_partition(
        self, bins: Bins, layout: Layout, n_rows: int, n_nodes: int, max_depth: int | None
    ) -> Partition:
        """With `max_depth`, trees grow level by level, and only kernels read the result.

        Those are `split_rows`, `add_leaf_values` and, for nodes that are not split, histograms.
        """
        empty = self.device.empty
        return Partition(empty(2 * n_rows, np.uint32), empty((n_nodes, 2), np.int64))

    @abstractmethod
    def start_tree(self, rows: Partition, draws: DeviceArray | None, drawn: bool) -> None:
        """Puts in node 0 the rows that were drawn, or those that were not; all if no draws."""

    @abstractmethod
    def plant(
        self, table: NodeTable, totals: DeviceArray, key: int, longest_step: float, rule: SplitRule
    ) -> None:
        """Makes node 0 a leaf with these totals."""

    @abstractmethod
    def choose_features(
        self, table: NodeTable, nodes: DeviceArray, offered: DeviceArray, size: int, n_features: int
    ) -> DeviceArray:
        """uint8, (nodes, features): 1 for each node's `size` offered features of smallest hash."""

    @abstractmethod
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
        """The histograms of `nodes` over `layout.features`, less any absent sparse entries.

        The cells of a feature that is not `allowed` may hold anything.
        """

    @abstractmethod
    def complete_zero_bins(
        self, sums: DeviceArray, layout: Layout, table: NodeTable, nodes: DeviceArray
    ) -> None:
        """Adds to each feature's zero bin what its cells lack of the node's totals."""

    @abstractmethod
    def sum_squares(self, summand: Summand, rows: Partition, wanted: Search) -> DeviceArray:
        """int64, (nodes, SQUARES_WORDS): sums that tell how far a node's rows lie from its mean."""

    @abstractmethod
    def search(
        self,
        built: DeviceArray,
        parents: Any,
        layout: Layout,
        wanted: Search,
        best: DeviceArray,
        keep: bool,
    ) -> Any:
        """Writes each node's best split to `best`, or a record of zeros.

        With `keep` it returns the level's histograms, as the next level's `parents`. Given those,
        `built` has only the first of each two siblings.

        Of equal gains the lowest feature wins, then the lowest bin (for categories, the shortest
        prefix of their order), then missing values to the right.
        """

    @abstractmethod
    def advance(
        self, wanted: Search, best: DeviceArray, first_child: int
    ) -> tuple[Level, DeviceArray]:
        """Splits, in the table, the nodes that gain enough. It has room for all their children.

        Returns the next level, twice as long as this one, and two counts: of the splits, and of
        the siblings that are open. A device with `blind_nodes` marks all room that is left.
        """

    @abstractmethod
    def split_rows(
        self, bins: Bins, layout: Layout, rows: Partition, table: NodeTable, nodes: DeviceArray
    ) -> None:
        """Deals the rows of those `nodes` that are split to their children."""

    def grow_tree(
        self,
        bins: Bins,
        layout: Layout,
        summands: Sequence[Summand],
        rows: Partition,
        wanted: Search,
        max_depth: int,
        tests_chance: bool,
    ) -> tuple[int, list[DeviceArray]] | None:
        """Builds, searches and splits every level, if the device has one call for all that.

        The table and `rows` have room for a full tree. Returns the number of nodes and the levels
        that had a split, or None if it has done nothing.
        """
        return None

    @abstractmethod
    def load_dense_bins(self, by_row: HostArray) -> DenseBins:
        """Bins that were made elsewhere, of uint8 or uint16."""

    @abstractmethod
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
        """Histograms with a cell for each bit of a set feature's `words`.

        They are of the rows that do not meet their node's mask, a row of `masks`.
        """

    @abstractmethod
    def start_sorted(self, lists: SortedRows, draws: DeviceArray | None) -> None:
        """Puts the drawn rows, in order, in the root's range."""

    @abstractmethod
    def search_sorted(
        self, lists: SortedRows, summands: Sequence[Summand], rows: Partition, wanted: Search
    ) -> DeviceArray:
        """As `search`, over every threshold and without masks.

        BIN has the last rank that goes left, plus the next rank in the node << 32.
        """

    @abstractmethod
    def split_sorted(
        self, lists: SortedRows, rows: Partition, table: NodeTable, nodes: DeviceArray
    ) -> None:
        """After `split_rows`: a stable partition of every list, to the same ranges. It waits."""

    @abstractmethod
    def list_leaves(
        self, table: NodeTable, centre: float = 0.0, factor: float = 1.0
    ) -> tuple[DeviceArray, DeviceArray]:
        """For each node, its number if it is a leaf, else NO_NODE; and (centre + step) * factor."""

    @abstractmethod
    def add_leaf_values(
        self, rows: Partition, leaves: DeviceArray, values: DeviceArray, margins: DeviceArray
    ) -> None: ...

    @abstractmethod
    def score(self, forest: Forest, raw: RawRows, base: HostArray) -> DeviceArray:
        """float64, (rows, outputs): `base` plus each tree's leaf, added in tree order."""

    @abstractmethod
    def contributions(
        self, forest: Forest, paths: Paths, raw: RawRows, n_outputs: int, n_slots: int
    ) -> DeviceArray:
        """float64, (outputs, slots, rows): TreeSHAP values, added leaf by leaf along `paths`."""
