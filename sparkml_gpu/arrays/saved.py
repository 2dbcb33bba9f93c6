"""The checks on a saved stage's folder, whether Spark reads it or PyArrow does."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from sparkml_gpu.errors import InputError

FORMAT_VERSION = 1


def require_known_version(metadata: Mapping[str, Any], path: object) -> None:
    if (version := metadata.get("formatVersion")) != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade sparkml_gpu."
        )


def joined_parts(rows: Iterable[Any], metadata: Mapping[str, Any], path: object) -> bytes:
    """A model's bytes, from the rows of `data/`."""
    data = b"".join(row["bytes"] for row in sorted(rows, key=lambda row: row["part"]))
    if hashlib.sha256(data).hexdigest() != metadata["dataSha256"]:
        raise InputError(
            f"The model at {path} is damaged: its data does not match its checksum. "
            "Restore it from a copy, or fit it again."
        )
    return data
