"""Stata, SPSS and SAS files, with their value labels."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from plumbfit.errors import import_extra
from plumbfit.sources.columns.cells import Cells, Periods
from plumbfit.sources.columns.kinds import Origin
from plumbfit.sources.containers import cells_of, coded_cells
from plumbfit.sources.lazy import LazyPart

# Stata counts these from 1960. Its weeks are 52 to a year, so they are not the calendar's.
_PERIODS = {
    "w": ("Stata week", 52),
    "m": ("month", 12),
    "q": ("quarter", 4),
    "h": ("half year", 2),
}
_DAYS_TO_1970 = 3653
_STATA_BYTES = {
    "Numeric(Byte)": 1,
    "Numeric(Int)": 2,
    "Numeric(Long)": 4,
    "Numeric(Float)": 4,
    "Numeric(Double)": 8,
    "StrL": 8,
}
_RECORD = 80  # bytes, of which a SAS transport file has a whole number


class LabelledFile(LazyPart):
    _errors = (*LazyPart._errors, RuntimeError, ValueError)

    def __init__(self, path: Path, origin: Origin) -> None:
        readstat = import_extra("polars_readstat", "readstat")
        super().__init__(pl.LazyFrame(), origin)  # so that errors name the file
        with self._named_errors():
            if path.suffix.lower() == ".xpt" and path.stat().st_size % _RECORD:
                raise OSError("it ends within a record")
            catalog = readstat.read_sas7bcat(beside) if (beside := _catalog(path)) else None
            file = readstat.ScanReadstat(
                str(path), preserve_order=True, missing_string_as_null=True, catalog=catalog
            )
            variables = file.metadata.get("variables") or file.metadata.get("columns") or []
            labels = {v["name"]: v["value_labels"] for v in variables if v.get("value_labels")}
            self._labels: dict[str, Mapping[Any, str]] = labels | (file.catalog_labels or {})
            self._units = {
                variable["name"]: unit[1]
                for variable in variables
                if (unit := re.match(r"%-?t([^cCd])", str(variable.get("format"))))
            }
            dates = (_date(name, unit, file.schema[name]) for name, unit in self._units.items())
            is_old_stata = path.suffix.lower() == ".dta" and file.metadata["version"] < 118
            rows = _with_whole_texts(file.df, path, file.metadata) if is_old_stata else file.df
            super().__init__(rows.with_columns(dates), origin)

    def _column(self, name: str, values: pl.Series) -> Cells:
        if period := _PERIODS.get(self._units.get(values.name, "")):
            return _periods(values, *period)
        labels = self._labels.get(values.name)
        if labels and values.dtype == pl.String:
            values = values.replace(_distinct(labels))
        elif labels and values.dtype.is_numeric():
            return _labelled(name, values, labels)
        return cells_of(name, values)


def _catalog(path: Path) -> Path | None:
    """SAS keeps its labels in a file beside the data."""
    beside = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    is_sas = path.suffix.lower() in (".sas7bdat", ".xpt")
    return next(filter(Path.is_file, beside), None) if is_sas else None


def _with_whole_texts(rows: pl.LazyFrame, path: Path, metadata: Mapping[str, Any]) -> pl.LazyFrame:
    """Before Stata 14, text is not UTF-8, and polars-readstat cuts a letter for each accent."""
    kinds = {variable["name"]: variable["type"] for variable in metadata["variables"]}
    widths = {name: kind[4:-1] for name, kind in kinds.items() if kind.startswith("Str(")}
    if not (widths and metadata["row_count"]):
        return rows
    record = [(n, f"S{widths.get(n) or _STATA_BYTES[kind]}") for n, kind in kinds.items()]
    start = metadata["data_offset"] + (len("<data>") if metadata["version"] == 117 else 0)
    stored = np.memmap(path, np.dtype(record), "r", start, metadata["row_count"])

    def texts(name: str, numbers: pl.Series) -> pl.Series:
        distinct, codes = np.unique(stored[name][numbers.to_numpy()], return_inverse=True)
        words = (cell.partition(b"\0")[0].rstrip(b" ") for cell in distinct.tolist())
        decoded = [word.decode(metadata["encoding"], "backslashreplace") or None for word in words]
        return pl.Series(decoded, dtype=pl.String)[codes]

    number = pl.col("row number")  # no name of Stata's has a space
    columns = {
        n: number.map_batches(partial(texts, n), pl.String, is_elementwise=True) for n in widths
    }
    return rows.with_row_index("row number").with_columns(**columns).drop("row number")


def _date(name: str, unit: str, dtype: pl.DataType) -> pl.Expr:
    """A period's first day, or a year's number. polars-readstat takes each count for days."""
    count = pl.col(name).cast(pl.Int32) + (_DAYS_TO_1970 if dtype == pl.Date else 0)
    if unit not in _PERIODS:
        return count
    in_year = _PERIODS[unit][1]
    year, before = 1960 + count // in_year, count % in_year
    if unit == "w":
        return (pl.date(year, 1, 1) + pl.duration(weeks=before)).alias(name)
    return pl.date(year, before * (12 // in_year) + 1, 1).alias(name)


def _periods(starts: pl.Series, frequency: str, in_year: int) -> Cells:
    cells = Cells(starts).coded
    dates = pl.Series(cells.values).dt
    is_week = in_year > 12
    before = (dates.ordinal_day() - 1) // 7 if is_week else (dates.month() - 1) // (12 // in_year)
    steps = ((dates.year() - 1970) * in_year + before).to_numpy().astype(float)
    return replace(cells, periods=Periods(frequency, steps))


def _distinct(labels: Mapping[Any, str]) -> dict[Any, str]:
    """Two codes with one label stay two levels."""
    uses = Counter(labels.values())
    return {
        code: text if uses[text] == 1 else f"{text} ({str(code).removesuffix('.0')})"
        for code, text in labels.items()
    }


def _labelled(name: str, values: pl.Series, labels: Mapping[Any, str]) -> Cells:
    """The values are the codes that occur or have a label, in order."""
    known = {
        float(code): text
        for code, text in _distinct(labels).items()
        if re.fullmatch(r"-?[\d.]*\d([eE][-+]?\d+)?", str(code))  # and not a kind of missing
    }
    given = values.cast(pl.Float64).to_numpy()
    is_missing = np.isnan(given)
    numbers = np.union1d(given[~is_missing], list(known))
    codes = np.where(is_missing, -1, np.searchsorted(numbers, given))
    texts = pl.Series(numbers).replace_strict(known, default=None, return_dtype=pl.String)
    return replace(coded_cells(name, codes, Cells(numbers), None), value_labels=texts)
