"""Collective operations, built on one primitive: send to some workers, hear from some."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.packing import add_packed_pairs, pack_pairs

Message = bytes | HostArray  # contiguous


class Group(ABC):
    """Workers numbered from 0. All of them make the same calls in the same order."""

    rank: int
    size: int

    @abstractmethod
    def exchange(
        self, outgoing: Mapping[int, Message], sources: Iterable[int]
    ) -> dict[int, HostArray]:
        """Sends and receives at once. What arrives is a writable uint8 array for each source."""

    def all_to_all(self, parts: Sequence[Message]) -> list[Message]:
        """Gives part i to worker i, and returns what each worker gave to this one."""
        outgoing = {peer: part for peer, part in enumerate(parts) if peer != self.rank}
        received = self.exchange(outgoing, outgoing)
        return [received.get(peer, parts[peer]) for peer in range(self.size)]

    def all_gather(self, message: Message) -> list[Message]:
        return self.all_to_all([message] * self.size)

    def merge(self, message: Message, combine: Callable[[Message, Message], Message]) -> Message:
        """Folds every worker's message with a commutative, associative `combine`.

        Recursive doubling: a worker hears one message a step, for about log2(size) steps.
        """
        paired = 1 << (self.size.bit_length() - 1)
        if self.rank >= paired:
            proxy = self.rank - paired
            return self.exchange({proxy: message}, [proxy])[proxy]
        extra = self.rank + paired
        if extra < self.size:
            message = combine(message, self.exchange({}, [extra])[extra])
        for bit in range(paired.bit_length() - 1):
            peer = self.rank ^ (1 << bit)
            message = combine(message, self.exchange({peer: message}, [peer])[peer])
        if extra < self.size:
            self.exchange({extra: message}, [])
        return message

    def allreduce(
        self, array: HostArray, combine: Callable[[HostArray, HostArray], HostArray] = np.add
    ) -> HostArray:
        """`merge` for arrays of one type, alike in all but their first dimension."""
        if self.size == 1:
            return array

        def read(message: Message) -> HostArray:
            return np.frombuffer(message, array.dtype).reshape(-1, *array.shape[1:])

        def fold(one: Message, other: Message) -> Message:
            return np.ascontiguousarray(combine(read(one), read(other)))

        return read(self.merge(np.ascontiguousarray(array), fold))

    def reduce_scatter(self, histograms: HostArray, bounds: Sequence[int]) -> HostArray:
        """Sums int64 (..., cells, 2) over workers. Worker i gets cells bounds[i]:bounds[i + 1].

        Only non-empty cells travel.
        """
        n_lines = int(np.prod(histograms.shape[:-2]))
        lines = histograms.reshape(n_lines, -1, 2)
        outgoing = {}
        for peer in range(self.size):
            if peer != self.rank:
                n_cells = bounds[peer + 1] - bounds[peer]
                packed = np.empty(n_lines * (2 * n_cells + n_cells // 64 + 1), np.int64)
                outgoing[peer] = packed[: pack_pairs(lines, bounds[peer], bounds[peer + 1], packed)]
        owned = lines[:, bounds[self.rank] : bounds[self.rank + 1]].copy()
        for packed in self.exchange(outgoing, outgoing).values():
            add_packed_pairs(packed.view(np.int64), owned)
        return owned.reshape(*histograms.shape[:-2], owned.shape[1], 2)


class Alone(Group):
    """One worker, and no network."""

    rank, size = 0, 1

    def exchange(
        self, outgoing: Mapping[int, Message], sources: Iterable[int]
    ) -> dict[int, HostArray]:
        return {}
