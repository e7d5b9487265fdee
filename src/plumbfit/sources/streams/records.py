"""Rows that come one by one, as columns."""

import datetime as dt
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import numpy as np
import polars as pl

from plumbfit.errors import InputError
from plumbfit.sources.containers import cells_of, decimals_of
from plumbfit.sources.memory import InMemoryPart, as_record
from plumbfit.sources.streams.spool import Columns, SpooledPart

_CELLS = 1 << 19  # as Python objects, at a time
_MOST_NAMES, _MOST_NAMES_A_CELL = 1000, 10
_PLAIN = (float, int, bool, str, dt.date, dt.timedelta, dt.time)


def rows_at_once(columns: int) -> int:
    return max(_CELLS // max(columns, 1), 100)


def records_in_memory(rows: Sequence[object]) -> InMemoryPart:
    records = list(map(_record, rows))
    names = _with_names_of(records, {})
    return InMemoryPart({name: [record.get(name) for record in records] for name in names})


def streamed_records(first: object, rest: Iterator[object]) -> SpooledPart:
    size = rows_at_once(len(_record(first)))
    # Copies, as an iterator may fill one dict again and again.
    records = (dict(_record(row)) for row in chain([first], rest))
    return SpooledPart(of_records(iter(lambda: list(islice(records, size)), [])))


def _record(row: object) -> Mapping[Any, Any]:
    if (record := row if type(row) is dict else as_record(row)) is None:
        raise InputError(
            f"The data starts with a row, but has a {type(row).__name__} among its rows. Give "
            "each row as a dict."
        )
    return record


def of_records(runs: Iterable[Sequence[Mapping[Any, Any]]]) -> Iterator[Columns]:
    """A name that a record lacks is a missing cell."""
    names: dict[Any, None] = {}
    for records in runs:
        names = _with_names_of(records, names)
        values = [_series([record.get(name) for record in records]) for name in names]
        yield Columns(list(map(str, names)), values, len(records))


def _with_names_of(records: Sequence[Mapping[Any, Any]], names: dict[Any, None]) -> dict[Any, None]:
    if set().union(*records) <= names.keys():
        return names
    names = names | dict.fromkeys(chain.from_iterable(records))
    # If each row brought its own names, the table would grow as the square of the rows.
    if len(names) > _MOST_NAMES + _MOST_NAMES_A_CELL * max(map(len, records)):
        raise InputError(
            f"The rows have {len(names):,} names among them, but few each. Give every row the "
            "same names, and make what varies a value."
        )
    return names


def of_tuples(names: Sequence[str], rows: Sequence[Any]) -> Columns:
    """A cursor's rows, which it may be set to give as dicts."""
    are_dicts = bool(rows) and isinstance(rows[0], Mapping)
    cells = list(chain.from_iterable((row.values() for row in rows) if are_dicts else rows))
    if len(cells) != len(rows) * len(names):
        raise InputError("The query gives two columns the same name. Rename one with AS.")
    return Columns(names, [_series(cells[k :: len(names)]) for k in range(len(names))], len(rows))


def _series(values: list[Any]) -> pl.Series:
    """Read as a list in a table would be. A column that no model could use becomes text."""
    first = next((value for value in values if value is not None), 0.0)
    kind: type = type(first)
    if kind in (bytes, memoryview):  # as PostgreSQL spells them
        values = [rf"\x{v.hex()}" if isinstance(v, kind) else v for v in values]
    # Quicker ways for values of one type, each of which fails on another.
    with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        is_plain = kind in _PLAIN and first == first  # a NaN would make floats of long IDs
        if is_plain or (kind is dt.datetime and _have_one_zone(values)):
            return pl.Series(values)
        if kind is Decimal:
            spelt = Decimal.__format__
            return decimals_of(pl.Series([v if v is None else spelt(v, "f") for v in values]))
    try:
        cells = cells_of("", values)
    except InputError:
        return pl.Series([None if value is None else _text(value) for value in values])
    distinct = pl.Series(cells.values)
    if cells.codes is None:
        return distinct
    return distinct.extend_constant(None, 1)[np.where(cells.codes < 0, len(distinct), cells.codes)]


def _have_one_zone(values: list[Any]) -> bool:
    """Or none. Polars would take a bare time for UTC, and forget a fixed offset."""
    zones = {getattr(value, "tzinfo", False) for value in values if value is not None}
    return len(zones) == 1 and all(zone in (None, dt.UTC) or hasattr(zone, "key") for zone in zones)


def _text(value: object) -> str:
    is_nested = isinstance(value, list | dict)
    text = json.dumps(value, ensure_ascii=False, default=str) if is_nested else str(value)
    return text.encode(errors="backslashreplace").decode()  # JSON may hold half of an emoji
