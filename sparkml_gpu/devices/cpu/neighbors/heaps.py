"""Each query keeps its k best items so far in a heap, with the worst at the root."""

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.cpu.jit import helper, kernel


@helper
def _is_before(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return distance < other_distance or (distance == other_distance and row < other_row)


@kernel
def _replace_worst(
    rows: HostArray, distances: HostArray, size: int, row: int, distance: float
) -> None:
    """Of the heap in the first `size` entries."""
    place = 0
    while 2 * place + 1 < size:
        child, other = 2 * place + 1, 2 * place + 2
        if other < size and _is_before(
            distances[child], rows[child], distances[other], rows[other]
        ):
            child = other
        if not _is_before(distance, row, distances[child], rows[child]):
            break
        rows[place], distances[place] = rows[child], distances[child]
        place = child
    rows[place], distances[place] = row, distance


@helper
def would_enter(rows: HostArray, distances: HostArray, row: int, distance: float) -> bool:
    return _is_before(distance, row, distances[0], rows[0])


@helper
def offer(rows: HostArray, distances: HostArray, row: int, distance: float) -> None:
    if would_enter(rows, distances, row, distance):
        _replace_worst(rows, distances, len(rows), row, distance)


@kernel
def sort_heaps(rows: HostArray, distances: HostArray) -> None:
    for query in range(len(rows)):
        heap_rows, heap = rows[query], distances[query]
        for last in range(len(heap) - 1, 0, -1):
            row, distance = np.int64(heap_rows[last]), heap[last]
            heap_rows[last], heap[last] = heap_rows[0], heap[0]
            _replace_worst(heap_rows, heap, last, row, distance)  # type: ignore[arg-type]
