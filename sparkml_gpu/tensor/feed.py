"""Reads the JSON forms of Vespa's feeds and results."""

import json
from collections.abc import Mapping
from typing import Any

from sparkml_gpu.errors import InputError
from sparkml_gpu.tensor.blocks import Blocks, Builder
from sparkml_gpu.tensor.types import TensorType, shown


def read_json_text(text: str, kind: TensorType) -> Blocks:
    try:
        value = json.loads(text, object_pairs_hook=_unique_keys, parse_int=_whole_number)
    except json.JSONDecodeError as error:
        raise InputError(f"The JSON is invalid: {error.msg}, at character {error.pos}") from None
    except RecursionError:
        raise InputError("The JSON nests deeper than any tensor") from None
    return read_json(value, kind)


def read_json(value: Any, kind: TensorType) -> Blocks:
    builder = Builder(kind)
    content = _unwrapped(value, kind)
    if isinstance(content, Mapping):
        _add_labelled(builder, content)
    elif _is_addressed(content) and (content or kind.mapped or content is not value):
        for item in content:
            _add_addressed(builder, item)
    elif kind.mapped or content is None:
        raise InputError(f"{shown(value)} is not a JSON form of {kind}")
    else:
        _add_values(builder, {}, content)
    return builder.build()


def _unwrapped(value: Any, kind: TensorType) -> Any:
    """What is under `cells`, `blocks` or `values`, unless that word is a label."""
    if not isinstance(value, Mapping) or len(keys := value.keys() - {"type"}) != 1:
        return value
    key = keys.pop()
    content = value[key]
    if key in ("cells", "blocks") and (isinstance(content, Mapping) or _is_addressed(content)):
        return content
    if key == "values" and not kind.mapped:
        if not content and isinstance(content, list):
            raise InputError(f"An empty list of values does not fit {kind}")
        return content
    return value


def _is_addressed(content: Any) -> bool:
    return isinstance(content, list) and (not content or isinstance(content[0], Mapping))


def _add_labelled(builder: Builder, content: Mapping[Any, Any]) -> None:
    kind = builder.type
    for label, item in content.items():
        if len(kind.dimensions) == 1:
            builder.add_cell({kind.dimensions[0].name: label}, item)
        elif len(kind.mapped) == 1:
            _add_values(builder, {kind.mapped[0].name: label}, item)
        else:
            raise InputError(f"{shown(content)} is not a JSON form of {kind}")


def _add_addressed(builder: Builder, item: Any) -> None:
    if isinstance(item, Mapping) and isinstance(item.get("address"), Mapping):
        if item.keys() == {"address", "value"}:
            return builder.add_cell(item["address"], item["value"])
        if item.keys() == {"address", "values"}:
            return _add_values(builder, item["address"], item["values"])
    raise InputError(f"{shown(item)} must have an 'address' object, and 'value' or 'values'")


def _add_values(builder: Builder, address: Mapping[str, Any], values: Any) -> None:
    if isinstance(values, str):
        builder.add_hex(address, values, any_width=True)
    else:
        builder.add_block(address, values)


def _whole_number(digits: str) -> float:
    """An int would lose the sign of -0, and Python refuses very long ones."""
    return float(digits) if digits == "-0" or len(digits) > 20 else int(digits)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise InputError(f"The key {shown(key)} occurs twice")
        result[key] = value
    return result
