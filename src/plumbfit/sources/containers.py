"""One column in any container as cells. Codes are checked here, before any kernel sees them."""

import datetime as dt
import enum
import json
import numbers
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from types import UnionType
from typing import Any, cast

import numpy as np
import polars as pl

from plumbfit.arrays import Array
from plumbfit.core.data.labels import Labels, objects
from plumbfit.errors import InputError, import_extra
from plumbfit.sources.columns.cells import Category, Cells, Periods, kind_of
from plumbfit.sources.forks import require_working_polars

_FREQUENCIES = {"M": "month", "Q-DEC": "quarter"}  # pandas' names for those that text may spell


def cells_of(name: str, values: Any, listed: bool = False) -> Cells:
    """Arrays of numbers are not copied. `listed`: someone chose an Arrow dictionary's order."""
    dtype = getattr(values, "dtype", None)
    if not isinstance(values, pl.Series) and getattr(values, "ndim", 1) != 1:
        raise InputError(f"Column {name!r} must have one dimension, not the shape {values.shape}.")
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub" and not np.ma.isMaskedArray(values):
        return Cells(_at_most_double(np.asarray(values)))
    require_working_polars()
    if isinstance(values, list):
        return _of_objects(name, values)
    if isinstance(values, pl.Series):
        return _of_polars(name, values)
    if type(values).__module__.startswith("pandas"):
        return _of_pandas(name, values)
    if hasattr(values, "__arrow_c_array__") or hasattr(values, "__arrow_c_stream__"):
        return _of_arrow(name, values, listed)
    if isinstance(values, np.ndarray):
        return _of_numpy(name, values)
    return _of_objects(name, list(values))


def coded_cells(name: str, codes: Array, levels: Cells, category: Category | None) -> Cells:
    """Row i holds the level at codes[i], or nothing for −1."""
    if len(codes) and not -1 <= codes.min() <= codes.max() < len(levels):
        raise InputError(
            f"Column {name!r} has codes that lie outside its {len(levels):,} categories. Make "
            "the categorical again from its values."
        )
    codes = codes.astype(np.int32, copy=False)
    if levels.codes is not None:
        codes = np.append(levels.codes, -1)[codes]
        if category:  # so that the values are in the categories' order
            order = Labels.in_order_seen(levels.codes[levels.codes >= 0]).levels
            ranks = np.full(len(levels.values) + 1, -1)
            ranks[order] = np.arange(len(order))
            steps = levels.periods and levels.periods._replace(steps=levels.periods.steps[order])
            return Cells(pl.Series(levels.values)[order], ranks[codes], category, periods=steps)
    return Cells(levels.values, codes, category, periods=levels.periods)


def _of_polars(name: str, values: pl.Series) -> Cells:
    dtype = values.dtype
    if isinstance(dtype, pl.Enum):
        codes = values.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return coded_cells(name, codes, Cells(dtype.categories), Category.ORDERED)
    if dtype == pl.Categorical:
        coded = Cells(values).coded
        return Cells(coded.values, coded.codes, Category.UNLISTED)
    if dtype == pl.Float64 and values.n_chunks() == 1 and not values.has_nulls():
        return Cells(values.to_numpy())  # a view, which is quicker to slice
    if dtype == pl.Object:
        return _of_objects(name, values.to_list())
    if isinstance(dtype, pl.BaseExtension) and dtype.ext_name() == "pandas.period":
        return _of_stored_periods(name, values, dtype)
    if dtype != pl.Null and not kind_of(dtype):
        raise InputError(
            f"Column {name!r} has the type {dtype}, which a model cannot use. Convert it to "
            "numbers, text or dates, or leave it out of the formula."
        )
    return Cells(values)


def _of_stored_periods(name: str, values: pl.Series, dtype: pl.BaseExtension) -> Cells:
    pandas, steps = import_extra("pandas", "dask"), values.ext.storage().fill_null(-(2**63))
    frequency = json.loads(dtype.ext_metadata() or "{}")["freq"]
    return _of_pandas(name, pandas.PeriodIndex.from_ordinals(steps.to_numpy(), freq=frequency))


def _of_arrow(name: str, values: Any, listed: bool) -> Cells:
    ordered = getattr(getattr(values, "type", None), "ordered", None)
    if ordered is None:
        return _of_polars(name, _without_infinity(name, pl.Series(values)))
    if hasattr(values, "combine_chunks"):
        values = values.combine_chunks()
    codes = pl.Series(values.indices).cast(pl.Int64).fill_null(-1).to_numpy()
    # Otherwise a dictionary is only an encoding, in the order in which values first appear.
    category = Category.ORDERED if ordered else Category.LISTED if listed else Category.UNLISTED
    return coded_cells(name, codes, cells_of(name, values.dictionary), category)


def _without_infinity(name: str, values: pl.Series) -> pl.Series:
    """Databases give an infinite date as the furthest that its type can hold."""
    is_date = values.dtype == pl.Date
    if is_date or (isinstance(values.dtype, pl.Datetime) and values.dtype.time_unit != "ns"):
        furthest = 2**30 if is_date else 2**62
        if not values.to_physical().is_between(-furthest, furthest).all():
            raise InputError(
                f"Column {name!r} has an infinite date. Make it missing, as with "
                "NULLIF(day, 'infinity'), or leave its row out of the query."
            )
    return values


def _of_pandas(name: str, values: Any) -> Cells:
    pandas, array = sys.modules["pandas"], getattr(values, "array", values)
    dtype = array.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        category = Category.ORDERED if dtype.ordered else Category.LISTED
        return coded_cells(name, array.codes, cells_of(name, dtype.categories), category)
    if isinstance(dtype, pandas.SparseDtype):
        return cells_of(name, array.to_dense())
    if isinstance(dtype, pandas.PeriodDtype):
        codes, distinct = array.factorize()
        frequency = _FREQUENCIES.get(array.freqstr, array.freqstr)
        periods = Periods(frequency, distinct.asi8 / array.freq.n)
        starts = _of_numpy(name, np.asarray(distinct.to_timestamp())).values
        return coded_cells(name, codes, Cells(starts, periods=periods), None)
    if isinstance(array, pandas.arrays.ArrowExtensionArray):
        return _of_arrow(name, array.__arrow_array__(), listed=True)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return _in_zone(_of_numpy(name, np.asarray(array.tz_convert(None))), str(dtype.tz))
    if dtype.kind in "fiub":
        filled = array.to_numpy(dtype.numpy_dtype, na_value=0)
        return _of_numpy(name, np.ma.masked_array(filled, np.asarray(array.isna())))
    return _of_numpy(name, np.asarray(array))


def _in_zone(in_utc: Cells, zone: str) -> Cells:
    """Only whether the zone is UTC matters, and Polars does not know every zone's name."""
    assert isinstance(in_utc.values, pl.Series)
    values = in_utc.values.dt.replace_time_zone("UTC")
    try:
        return Cells(values.dt.convert_time_zone(zone), in_utc.codes)
    except pl.exceptions.PolarsError:
        return Cells(values.dt.convert_time_zone("Etc/GMT-1"), in_utc.codes)


def _at_most_double(values: Array) -> Array:
    return values.astype(np.float64) if values.dtype.kind == "f" and values.itemsize > 8 else values


def _of_numpy(name: str, values: Array) -> Cells:
    kind = values.dtype.kind
    if isinstance(values, np.ma.MaskedArray) and kind in "fiub":
        missing = pl.Series(np.ma.getmaskarray(values))
        return Cells(pl.Series(_at_most_double(values.data)).set(missing, None))
    if kind not in "Mm":
        return _of_objects(name, values.tolist())
    # Polars has only these units, and takes a multiple such as 10 µs for one.
    unit = np.datetime_data(values.dtype)[0]
    if kind == "M" and unit in ("Y", "M", "W", "D"):
        unit = "D"
    elif unit not in ("us", "ns"):
        unit = "ns" if unit in ("ps", "fs", "as") else "ms"
    times = np.ma.filled(values, values.dtype.type("NaT"))
    return Cells(pl.Series(times.astype(f"{kind}8[{unit}]", copy=False)))


def _of_objects(name: str, values: Sequence[object]) -> Cells:
    """Python values of any types, each distinct one converted once."""
    types = set(map(type, values))
    if types in ({str}, {str, type(None)}):
        return _of_texts(name, values)
    if types and types <= {float, np.float64}:
        return Cells(np.array(values))
    if types == {int} and (whole := np.array(values)).dtype == np.int64:
        return Cells(whole)
    try:
        missing = {id(getattr(sys.modules.get("pandas"), word, None)) for word in ("NA", "NaT")}
        labels = Labels.in_order_seen(objects([None if id(v) in missing else v for v in values]))
    except (TypeError, ValueError) as error:
        raise InputError(f"Column {name!r} must hold one number, text or date a row.") from error
    distinct = labels.levels.tolist()
    if _all(distinct, enum.Enum) and not _all(distinct, str | int):
        return _of_members(name, labels, distinct)
    return coded_cells(name, labels.codes, _of_distinct(name, distinct), None)


def _all(values: Iterable[object], kinds: type | UnionType) -> bool:
    return all(isinstance(value, kinds) for value in values)


def _of_members(name: str, labels: Labels, members: list[enum.Enum]) -> Cells:
    """By name, in the order of their definition."""
    every = [member for kind in dict.fromkeys(type(m) for m in members) for member in kind]
    ranks = {member: rank for rank, member in enumerate(dict.fromkeys([*every, *members]))}
    codes = np.array([*map(ranks.__getitem__, members), -1])[labels.codes]
    names = _named(name, list(ranks), [member.name or str(member) for member in ranks])
    return coded_cells(name, codes, names, Category.LISTED)


def _of_distinct(name: str, values: list[Any]) -> Cells:
    pandas = sys.modules.get("pandas")
    if not values:
        return Cells(pl.Series([]))
    if _all(values, bool | np.bool_):
        return Cells(np.array(values, bool))
    if _all(values, np.datetime64) or _all(values, np.timedelta64):
        return _of_numpy(name, np.array(values))
    if _all(values, numbers.Real | Decimal | np.bool_):
        return _of_numbers(values)
    if pandas and _all(values, pandas.Period) and len({v.freq for v in values}) == 1:
        return _of_pandas(name, pandas.PeriodIndex(values))
    if _all(values, dt.date):
        return _of_dates(name, values)
    if _all(values, dt.timedelta):
        exact = [v.to_numpy() if hasattr(v, "to_numpy") else np.timedelta64(v) for v in values]
        return _of_numpy(name, np.array(exact))
    if _all(values, dt.time):
        return Cells(pl.Series(values))
    if any(isinstance(value, complex) for value in values):
        raise InputError(f"Column {name!r} must hold real numbers, not complex ones.")
    texts = [str.__str__(value) if isinstance(value, str) else str(value) for value in values]
    is_mixed = len(set(map(type, values))) > 1
    return _of_texts(name, texts) if is_mixed else _named(name, values, texts)


def _of_texts(name: str, texts: Sequence[object]) -> Cells:
    try:
        return Cells(pl.Series(texts, dtype=pl.String))
    except UnicodeError as error:
        raise InputError(
            f"Column {name!r} has text that is not valid Unicode ({error}). Read it again in its "
            "own encoding."
        ) from error


def _named(name: str, values: list[Any], texts: list[str]) -> Cells:
    if len(set(texts)) < len(values) or any(" object at 0x" in text for text in texts[:1]):
        raise InputError(
            f"Column {name!r} holds {type(values[0]).__name__} objects, whose text does not tell "
            "them apart. Convert it to numbers, text or dates."
        )
    return _of_texts(name, texts)


def _of_numbers(values: list[Any]) -> Cells:
    """In a type that holds them all exactly, if there is one."""
    if _all(values, numbers.Integral | np.bool_):
        whole = list(map(int, values))
        for dtype, bits in ((pl.Int64, 63), (pl.Int128, 127)):
            if max(map(abs, whole)) < 2**bits:
                return Cells(pl.Series(whole, dtype=dtype))
    if _all(values, Decimal | int):
        return Cells(decimals_of(pl.Series([f"{Decimal(value):f}" for value in values])))
    return Cells(pl.Series([float(Decimal(v) if isinstance(v, int) else v) for v in values]))


def decimals_of(texts: pl.Series) -> pl.Series:
    """Numbers in plain digits: exactly if 38 digits hold them all, and otherwise as floats."""
    lengths = texts.str.len_bytes()
    before = texts.str.find(".", literal=True).fill_null(lengths)
    whole, places = (cast(int, n.max() or 0) for n in (before, lengths - before))
    if whole + places > 38 or not texts.str.contains(r"\d$").all():  # as NaN does not
        return texts.cast(pl.Float64, strict=False)
    return texts.cast(pl.Decimal(38, max(places - 1, 0)))


def _of_dates(name: str, values: list[Any]) -> Cells:
    if not any(isinstance(value, dt.datetime) for value in values):
        return Cells(pl.Series(values, dtype=pl.Date))
    offsets = [value.utcoffset() if isinstance(value, dt.datetime) else None for value in values]
    if len({offset is None for offset in offsets}) > 1:
        raise InputError(f"Column {name!r} has times with a time zone and without. Give each one.")
    bare = (
        v if offset is None else v.replace(tzinfo=None) - offset
        for v, offset in zip(values, offsets, strict=True)
    )
    stamps = np.array([v.to_numpy() if hasattr(v, "to_numpy") else np.datetime64(v) for v in bare])
    cells = _of_numpy(name, stamps)
    return cells if offsets[0] is None else _in_zone(cells, str(values[0].tzinfo))
