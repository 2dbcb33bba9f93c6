"""Trees as text, in the manner of MLlib's `toDebugString`."""

from collections.abc import Iterator

import numpy as np

from sparkml_gpu.devices.base import HostArray
from sparkml_gpu.devices.tree_data import MISSING_LEFT
from sparkml_gpu.trees.model import Ensemble, Tree

_SHOWN_CATEGORIES = 20


def describe_trees(model: Ensemble) -> str:
    lines = [f"  Base margin: {', '.join(map(repr, model.base.tolist()))}"]
    for number, tree in enumerate(model.trees):
        output = f" (class {tree.output})" if len(model.base) > 1 else ""
        lines.append(f"  Tree {number}{output}:")
        lines += _subtree(model, tree, 0, "    ")
    return "\n".join(lines) + "\n"


def left_codes(model: Ensemble, tree: Tree, node: int) -> HostArray:
    """For each code of a categorical split's feature, whether it goes left."""
    bins = model.category_bins[int(tree.features[node])]
    bits = np.unpackbits(
        tree.masks[tree.mask_starts[node] :][:1024].view(np.uint8), bitorder="little"
    )
    return np.where(bins < 0, tree.missing[node] & MISSING_LEFT, bits[bins]).astype(bool)


def conditions(model: Ensemble, tree: Tree, node: int) -> tuple[str, str]:
    """What holds for the rows that go left, and for those that go right."""
    feature = int(tree.features[node])
    name = model.features.name(feature)
    missing_left = tree.missing[node] & MISSING_LEFT
    if tree.mask_starts[node] < 0:
        threshold = float(tree.thresholds[node])
        left, right = f"{name} <= {threshold}", f"{name} > {threshold}"
    else:
        # Listing the side without the missing values leaves unseen ones under "not in".
        codes = np.flatnonzero(left_codes(model, tree, node) != bool(missing_left))
        texts = model.features.categories.get(feature)
        shown = codes[:_SHOWN_CATEGORIES]
        members = [str(each) for each in (shown if texts is None else texts.take(shown))]
        members += [f"and {len(codes) - len(shown)} more"] * (len(codes) > len(shown))
        listed, rest = (f"{name} {verb} {{{', '.join(members)}}}" for verb in ("in", "not in"))
        left, right = (rest, listed) if missing_left else (listed, rest)
    return (f"{left} or missing", right) if missing_left else (left, f"{right} or missing")


def _subtree(model: Ensemble, tree: Tree, node: int, indent: str) -> Iterator[str]:
    child = int(tree.left_children[node])
    if child < 0:
        yield f"{indent}Predict: {float(tree.values[node, 0])}"
        return
    left, right = conditions(model, tree, node)
    yield f"{indent}If ({left})"
    yield from _subtree(model, tree, child, indent + " ")
    yield f"{indent}Else ({right})"
    yield from _subtree(model, tree, child + 1, indent + " ")
