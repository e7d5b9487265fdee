"""Typed cells as the columns that formulas compute on."""

import numpy as np
import polars as pl

from plumbfit.arrays import Array
from plumbfit.core.labels import Labels
from plumbfit.errors import InputError
from plumbfit.kernels.packing import readable
from plumbfit.tables import cells as text
from plumbfit.tables.batch import Column, Kind, days_from_ticks
from plumbfit.tables.parts import Cells

_READ_IN_PLACE = (pl.Float32, pl.Int64, pl.Int32)
_TICKS_A_DAY = {"ms": 86_400_000, "us": 86_400_000_000, "ns": 86_400_000_000_000}


def is_text(cells: Cells) -> bool:
    return isinstance(cells, pl.Series) and cells.dtype == pl.String


def typed_kind(name: str, cells: Cells) -> Kind | None:
    """The kind that the type gives. None for plain text, whose cells tell, or for no type."""
    if isinstance(cells, Labels):
        return Kind.TEXT
    if isinstance(cells, np.ndarray):
        return Kind.FLAG if cells.dtype == bool else Kind.NUMBER
    dtype = cells.dtype
    if dtype in (pl.String, pl.Null):
        return None
    if dtype.is_numeric() or dtype == pl.Duration:
        return Kind.NUMBER if dtype.is_numeric() else Kind.DURATION
    if dtype in (pl.Categorical, pl.Enum):
        return Kind.TEXT
    if dtype in (pl.Date, pl.Datetime, pl.Boolean):
        return Kind.FLAG if dtype == pl.Boolean else Kind.DATE
    raise InputError(
        f"Column {name!r} has the type {dtype}, which a model cannot use. Convert it to numbers, "
        "text or dates, or leave it out of the formula."
    )


def typed_numbers(cells: pl.Series | Array, spelling: text.Spelling) -> Array:
    if isinstance(cells, np.ndarray):
        values = readable(cells)
    elif isinstance(cells.dtype, pl.Datetime | pl.Duration):
        ticks, per_day = cells.to_physical().fill_null(0), _TICKS_A_DAY[cells.dtype.time_unit]
        return days_from_ticks(ticks.to_numpy(), per_day, cells.is_null().to_numpy())
    elif cells.dtype == pl.Date:
        return cells.to_physical().cast(pl.Float64).to_numpy()
    else:
        as_it_is = cells.dtype == pl.Float64 or (
            cells.dtype in _READ_IN_PLACE and not cells.has_nulls()
        )
        values = (cells if as_it_is else cells.cast(pl.Float64)).to_numpy()
    return without_codes(values, spelling)


def missing_codes(na: tuple[str, ...]) -> Array:
    codes = pl.Series(na, dtype=pl.String).cast(pl.Float64, strict=False).to_numpy()
    return np.asarray(codes[np.isfinite(codes)])


def without_codes(values: Array, spelling: text.Spelling) -> Array:
    """NaN for numbers, such as -999, that the user said mean missing."""
    if not spelling.na:
        return values
    codes = missing_codes(spelling.na)
    return np.where(np.isin(values, codes), np.nan, values.astype(float)) if codes.size else values


def typed_labels(cells: Cells, spelling: text.Spelling) -> Labels:
    if isinstance(cells, np.ndarray):
        return Labels.of(without_codes(cells, spelling))
    if isinstance(cells, pl.Series):
        if isinstance(cells.dtype, pl.Enum):
            codes = cells.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
            cells = Labels(codes, cells.dtype.categories.to_numpy(), ordered=True)
        elif cells.dtype.is_temporal():
            ticks = text.number_labels(cells.to_physical())
            moments = pl.Series(ticks.levels).cast(cells.dtype).to_list()
            return Labels(ticks.codes, np.array(moments, dtype=object))
        elif cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            cells = text.number_labels(
                cells.cast(pl.Float64) if cells.dtype.is_decimal() else cells
            )
        else:
            return text.to_labels(cells.cast(pl.String), spelling)
    return text.without_levels(cells, spelling.missing_texts) if spelling.na else cells


def to_column(
    cells: Cells, kind: Kind, as_labels: bool, spelling: text.Spelling, day_first: bool | None
) -> Column:
    """Cells of any type that fits `kind`, as labels or as numbers."""
    if not (isinstance(cells, pl.Series) and is_text(cells)):
        if as_labels or isinstance(cells, Labels):
            return typed_labels(cells, spelling)
        return typed_numbers(cells, spelling)
    if kind is Kind.TEXT or (kind is Kind.DATE and as_labels):
        return text.to_labels(cells, spelling)
    if kind is Kind.DATE:
        return text.to_dates(cells, spelling, day_first)
    if kind is Kind.FLAG:
        flags = text.to_flags(cells, spelling)
        return (
            Labels(np.nan_to_num(flags, nan=-1).astype(int), np.array([False, True]))
            if as_labels
            else flags
        )
    if as_labels and (whole := text.to_whole_numbers(cells, spelling)) is not None:
        return whole
    values = without_codes(text.to_numbers(cells, spelling), spelling)
    if not as_labels:
        return values
    labels = Labels.of(values)
    return labels.renamed([int(v) if v.is_integer() else v for v in labels.levels.tolist()])
