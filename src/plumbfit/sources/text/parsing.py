"""A block's rows as cells. Polars parses plain numbers as it reads, and the rest stays text."""

import re
from collections.abc import Collection, Mapping
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from plumbfit.arrays import Flags
from plumbfit.sources.columns.cells import Cells, Form, long_codes, missing_numbers
from plumbfit.sources.options import Mark
from plumbfit.sources.text.blocks import Block

_IS_POLARS_1 = pl.__version__.startswith("1.")
_PLAIN = {mark: re.compile(rf"[-+]?\d*({re.escape(mark)}\d*)?([eE][-+]?\d+)?") for mark in ".,"}
_THREE_PLACES = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_WHOLE_WITH_POINT = re.compile(r"[-+]?[0-9]+\.0+")


def form_of(sample: list[str], given: Mark | None) -> Form | None:
    """None unless the cells are plain numbers."""
    if all(cell.removeprefix("-").isdecimal() and len(cell) < 19 for cell in sample):
        return given or "whole" if max(map(len, sample), default=0) < 16 else "whole"
    for mark in (given,) if given else (".", ","):
        if all(map(_PLAIN[mark].fullmatch, sample)):
            marked = [cell for cell in sample if mark in cell]
            if given or not all(map(_THREE_PLACES.fullmatch, marked)):
                return mark
            return "three places" if mark == "." and marked else None
    return None


def read_texts(block: Block, rows: Flags, width: int, columns: Collection[int]) -> pl.DataFrame:
    """Each is named by its position, as a header may repeat a name or omit one."""
    return _read(block.only(rows), block.separator, width, dict.fromkeys(columns, pl.String))


def read_cells(
    block: Block,
    rows: Flags,
    width: int,
    forms: Mapping[int, Form | None],
    na: tuple[str, ...] | None,
) -> dict[int, Cells]:
    """A column in which any cell has another form is read again, as text."""
    text, types = block.only(rows), {k: _type(form) for k, form in forms.items()}
    # With a decimal comma Polars takes a point too, where it may part thousands.
    commas = [k for k, form in forms.items() if form == ","]
    apart = commas if b"." in text else []
    together = {k: kind for k, kind in types.items() if k not in apart}
    frame = _read(text, block.separator, width, together, bool(commas) and not apart).to_dict()
    if apart:
        hidden, floats = text.replace(b".", b"_"), dict.fromkeys(apart, pl.Float64)
        frame |= _read(hidden, block.separator, width, floats, decimal_comma=True).to_dict()
    parsed = {k: (frame[str(k)], form) for k, form in forms.items() if form}
    failed = _failures(block, rows, width, parsed, na)
    if long := list(map(float, long_codes(na))):  # which only digits tell from their neighbours
        rounded = {k: values for k, (values, form) in parsed.items() if form != "whole"}
        failed += [k for k, values in rounded.items() if values.is_in(long).any()]
    if failed:
        frame |= _read(text, block.separator, width, dict.fromkeys(failed, pl.String)).to_dict()
    return {
        k: Cells(frame[str(k)], written=True, parsed=None if k in failed else form)
        for k, form in forms.items()
    }


def _type(form: Form | None) -> type[pl.DataType]:
    return pl.String if form is None else pl.Int64 if form == "whole" else pl.Float64


def _failures(
    block: Block,
    rows: Flags,
    width: int,
    parsed: Mapping[int, tuple[pl.Series, Form]],
    na: tuple[str, ...] | None,
) -> list[int]:
    """The columns in which a null is not a missing cell, or a whole number has no point."""
    doubts: dict[int, Flags] = {}
    for k, (values, form) in parsed.items():
        if form == "three places":
            doubts[k] = ~(np.floor(array := values.to_numpy()) < array)
        elif values.has_nulls():
            doubts[k] = values.is_null().to_numpy()
    if not doubts or not (doubtful := np.logical_or.reduce(list(doubts.values()))).any():
        return []
    chosen = rows.copy()
    chosen[rows] = doubtful
    texts, missing, failed = read_texts(block, chosen, width, doubts), {*missing_numbers(na)}, []
    for k, doubt in doubts.items():
        cells = set(compress(texts[str(k)].to_list(), doubt[doubtful].tolist())) - {None}
        others = [cell for cell in cells if cell.strip() not in missing]
        if others and not (
            parsed[k][1] == "three places" and all(map(_WHOLE_WITH_POINT.fullmatch, others))
        ):
            failed.append(k)
    return failed


def _read(
    text: bytes,
    separator: str,
    width: int,
    types: Mapping[int, type[pl.DataType]],
    decimal_comma: bool = False,
) -> pl.DataFrame:
    names = [str(k) for k in sorted(types)]
    if not (text and types):
        return pl.DataFrame(schema={name: types[int(name)] for name in names})
    layout: dict[str, Any] = {"missing_columns": "insert", "extra_columns": "ignore"}
    if _IS_POLARS_1:  # which takes the width from the first row, and has no such options
        text, layout = separator.join(f'"{k}"' for k in range(width)).encode() + b"\n" + text, {}
    query = pl.scan_csv(
        text,
        has_header=_IS_POLARS_1,
        separator=separator,
        schema={str(k): types.get(k, pl.String) for k in range(width)},
        ignore_errors=True,
        decimal_comma=decimal_comma,
        truncate_ragged_lines=True,
        **layout,
    )
    return query.select(names).collect()
