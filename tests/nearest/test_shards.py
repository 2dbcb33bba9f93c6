import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from sparkml_gpu.arrays.bundles import pack_bundle
from sparkml_gpu.arrays.columns import write_lists
from sparkml_gpu.devices.cpu.device import CpuDevice
from sparkml_gpu.nearest.index import Search
from sparkml_gpu.nearest.tasks import search_shards


@given(st.integers(0, 99), st.integers(1, 12), st.integers(1, 4), st.sampled_from([0, 0.3, 1]))
def test_shards_in_turn_find_what_a_sort_of_all_items_finds(seed, k, n_shards, null_share):
    rng = np.random.default_rng(seed)
    ids, items = rng.permutation(9), rng.integers(0, 3, (9, 2)) * 1.0  # with many ties
    shards = [
        pack_bundle({"id": ids[part], "point": write_lists(items[part])})
        for part in np.array_split(np.arange(9), n_shards)
    ]
    queries = [None if rng.random() < null_share else point for point in items.tolist()]
    column = pa.array(queries, pa.list_(pa.float64()))
    readers, search = [lambda shard=shard: shard for shard in shards], Search(k, "manhattan", "x")
    found = search_shards(readers, search, [column[:4], column[:0], column[4:]], CpuDevice())
    for query, row in zip(queries, pa.chunked_array(found).to_pylist(), strict=True):
        expected = query and sorted(zip(abs(items - query).sum(axis=1), ids, strict=True))[:k]
        assert (row and [(each["distance"], each["id"]) for each in row]) == expected
