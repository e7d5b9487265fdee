"""Rows that are labelled as totals: sums of the rows above them, or something else."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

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
    """Rows are counted among the file's rows of data."""

    sums: list[int] = field(default_factory=list)
    others: list[tuple[int, int, str]] = field(default_factory=list)  # row, column and label
    rows: int = 0


def find_totals(
    frames: Iterable[tuple[pl.DataFrame, bool]], marks: Sequence[Mark | None]
) -> Totals:
    """`frames` hold every column as text, each with whether it is the last.

    `marks` has the decimal mark of each column of numbers, and None for the others.
    """
    totals, before = Totals(), np.zeros(len(marks) + 1)
    starts, labelled_sum = deque[Floats](maxlen=_MOST_STARTS), np.zeros(len(marks) + 1)
    for frame, is_last in frames:
        labels = _labels(frame, is_last)
        values = np.column_stack([*map(_values, frame, marks), np.ones(len(frame))])
        counted = np.nan_to_num(values, posinf=0, neginf=0)
        running = before + np.cumsum(counted, axis=0) - counted
        before = before + counted.sum(axis=0)
        for row, (column, label) in sorted(labels.items()):
            above = running[row] - labelled_sum
            runs = above - np.array([0 * above, *starts])
            # A careless grand total counts the subtotals too.
            if _is_total(label, values[row], np.vstack([runs, running[row]])):
                totals.sums.append(totals.rows + row)
            elif re.match(_SURE, label) and not np.isnan(values[row, :-1]).all():
                totals.others.append((totals.rows + row, column, label.strip()))
            else:
                continue
            labelled_sum += counted[row]
            starts.append(above)
        totals.rows += len(frame)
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


def _is_total(label: str, values: Floats, runs: Floats) -> bool:
    """`runs` has the sums of each run of rows that ends here, and last its length."""
    values, sums, lengths = values[:-1], runs[:, :-1], runs[:, -1]
    filled = np.isfinite(values) & (values != 0)
    if re.match(_AVERAGE, label):
        sums = sums / np.maximum(lengths, 1)[:, None]
    agreeing = (np.abs(sums - values) <= _ROUNDING * np.abs(values))[:, filled].sum(axis=1)
    if re.match(_SURE, label):
        return bool(agreeing.any())
    needed = filled.sum() if re.match(_AVERAGE, label) else filled.sum() / 2
    return bool(((agreeing >= max(needed, 1)) & (lengths > 1)).any())
