"""Rows that are labelled as totals: sums of the rows above them, or something else."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from plumbfit.arrays import Floats
from plumbfit.kernels.lines import find_words
from plumbfit.sources.columns import numbers
from plumbfit.sources.options import Mark
from plumbfit.sources.text.blocks import Block

_WORDS = ("total", "totals", "totale", "sum", "summe", "gesamt")
_LETTERS = np.array([list(word.ljust(8).encode()) for word in _WORDS], np.uint8)
_LENGTHS = np.array(list(map(len, _WORDS)))
_MOST_LOOKS = 5000  # at rows of one block that have such a word
_TOTAL = r"(?:grand |sub[- ]?)?total[es]?|sum|summe|(?:ins)?gesamt|(?:zwischen|gesamt)summe"
_SURE = rf"(?i)^ *(?:{_TOTAL}):? *$"
# As in "Total 2024" or a spreadsheet's "North Total", but also in a film's or a firm's name.
_POSSIBLE = rf"(?i)^ *(?:(?:{_TOTAL})(?:[ :(].{{0,30}})?|.{{1,40}} (?:sub)?total:?) *$"
_AVERAGE = r"(?i)^ *(?:average|mean|avg\.?|mittelwert):? *$"
_ANY_LABEL = re.compile(f"{_POSSIBLE}|{_AVERAGE.removeprefix('(?i)')}")
_ROUNDING = 2e-3
_MOST_STARTS = 200  # earlier totals, after which a sum may start
_OUTSIZE = 2  # times the largest of the other rows, which no mere name explains
_FOOT = 5  # the last rows, where an average may be


def has_total_label(cells: Sequence[str]) -> bool:
    return any(map(_ANY_LABEL.match, cells))


def may_have_totals(block: Block, last_rows: Iterable[int]) -> bool:
    """A quick look, to spare most files the pass of `find_totals`."""
    places = np.empty(_MOST_LOOKS, np.int64)
    found = find_words(block.codes, _LETTERS, _LENGTHS, places)
    rows = [*np.searchsorted(block.ends, places[:found], "right").tolist(), *last_rows]
    return found == len(places) or any(has_total_label(block.row(row)) for row in rows)


@dataclass
class Totals:
    """Rows are counted among the file's rows of data, and listed in order."""

    sums: list[int] = field(default_factory=list)
    others: list[tuple[int, int, str]] = field(default_factory=list)  # row, column and label
    doubtful: str | None = None  # the label of a row that is taken for data

    def notes(self, name: str) -> list[str]:
        notes = []
        if self.sums:
            rows = f"{len(self.sums):,} rows" if self.sums[1:] else f"data row {self.sums[0] + 1:,}"
            notes.append(f"Left out {rows} of {name}, as the total of rows above.")
        if self.doubtful:
            notes.append(
                f"A row of {name} has {self.doubtful!r}, but is no sum of the others, and is used "
                "as data. If it is a total, leave it out with where."
            )
        return notes


class _Labelled(NamedTuple):
    row: int
    column: int
    label: str
    values: Floats
    is_sum: bool


def find_totals(
    frames: Iterable[tuple[pl.DataFrame, bool]], marks: Sequence[Mark | None]
) -> Totals:
    """`frames` hold every column as text, each with whether it is the last.

    `marks` has the decimal mark of each column of numbers, and None for the others.
    """
    found, seen, largest = list[_Labelled](), 0, np.zeros(len(marks))
    # Each column's sum, and its count of cells that are not zero: over rows with no label, and all.
    before, starts = np.zeros((2, 2, len(marks))), deque[Floats](maxlen=_MOST_STARTS)
    for frame, is_last in frames:
        labels = _labels(frame, is_last)
        values = np.nan_to_num(
            np.column_stack(list(map(_values, frame, marks))), posinf=0, neginf=0
        )
        plain = values.copy()
        plain[list(labels)] = 0
        largest = np.maximum(largest, np.abs(plain).max(axis=0, initial=0))
        start = 0
        for row, (column, label) in [*sorted(labels.items()), (len(frame), (-1, ""))]:
            run = plain[start:row], values[start:row]
            before += [[rows.sum(axis=0), np.count_nonzero(rows, axis=0)] for rows in run]
            if label and values[row].any():
                # A careless grand total counts the subtotals too.
                runs = np.array([*before, *(before[0] - earlier for earlier in starts)])
                is_sum = _is_sum(label, values[row], runs[:, 0], runs[:, 1])
                found.append(
                    _Labelled(seen + row, column, label.strip(), values[row].copy(), is_sum)
                )
                starts.append(before[0].copy())
            start = row
        seen += len(frame)
    return _judged(found, largest)


def _judged(found: list[_Labelled], largest: Floats) -> Totals:
    """A label means a total in all its rows or in none, as a firm may be called Total."""
    totals, unsure = Totals(), {(row.column, row.label) for row in found if not row.is_sum}
    for row in found:
        dwarfs_the_rest = (np.abs(row.values) > _OUTSIZE * largest)[largest > 0].any()
        if (row.column, row.label) not in unsure:
            totals.sums.append(row.row)
        elif re.match(_SURE, row.label) or dwarfs_the_rest:
            totals.others.append((row.row, row.column, row.label))
        elif not re.match(_AVERAGE, row.label):
            totals.doubtful = totals.doubtful or row.label
    return totals


def _labels(frame: pl.DataFrame, is_last: bool) -> dict[int, tuple[int, str]]:
    """For each labelled row, the column and the label. A sure label comes before others."""
    labels: dict[int, tuple[int, str]] = {}
    for pattern in (_AVERAGE, _POSSIBLE, _SURE) if is_last else (_POSSIBLE, _SURE):
        first = max(len(frame) - _FOOT, 0) if pattern == _AVERAGE else 0
        for column, cells in reversed(list(enumerate(frame[first:]))):
            rows = cells.str.contains(pattern).arg_true()
            found = zip(rows, cells.gather(rows), strict=True)
            labels |= {first + row: (column, label) for row, label in found}
    return labels


def _values(cells: pl.Series, mark: Mark | None) -> Floats:
    if mark is None:
        return np.full(len(cells), np.nan)
    values = cells.cast(pl.Float64, strict=False).to_numpy(writable=True)
    spelt = np.isnan(values) | (mark == ",")
    texts = cells.filter(spelt).str.strip_chars()
    digits = numbers.tidy(texts.str.strip_suffix(numbers.units(texts).fill_null("")))
    values[spelt] = numbers.plain(digits, mark).cast(pl.Float64, strict=False).to_numpy()
    return values


def _is_sum(label: str, values: Floats, sums: Floats, counts: Floats) -> bool:
    """`sums` and `counts` are those of each run of rows that ends here.

    One cell may equal a short sum by chance, so a short run needs more columns to agree.
    """
    filled = values != 0
    values, sums, counts = values[filled], sums[:, filled], counts[:, filled]
    if re.match(_AVERAGE, label):
        sums = sums / np.maximum(counts.max(axis=1, keepdims=True), 1)
    agrees = np.abs(sums - values) <= _ROUNDING * np.abs(values)
    if re.match(_AVERAGE, label):
        return bool(agrees.all(axis=1).any())
    of_several, in_all = (agrees & (counts > 1)).sum(axis=1), agrees.all(axis=1)
    is_whole_copy = in_all & (len(values) > 1 and bool(re.match(_SURE, label)))
    return bool((agrees & (counts > 2)).any() or ((of_several + in_all > 1) | is_whole_copy).any())
