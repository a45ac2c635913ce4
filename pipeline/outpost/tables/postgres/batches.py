"""Passes many rows to one statement, as an array for each column."""

from collections.abc import Sequence
from datetime import datetime

_TYPES = {datetime: "timestamptz", int: "int4", bool: "bool"}


def batch_of(row_type: type[tuple[object, ...]]) -> str:
    """Returns SQL for a table named `batch`, whose columns are the fields of a named tuple."""
    fields = row_type.__annotations__
    arrays = ", ".join(f"%b::{_TYPES.get(kind, 'text')}[]" for kind in fields.values())
    return f"unnest({arrays}) AS batch ({', '.join(fields)})"


def as_arrays(rows: Sequence[tuple[object, ...]]) -> list[list[object]]:
    return list(map(list, zip(*rows, strict=True)))
