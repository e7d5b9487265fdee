"""Which rows of a block are data. Every row of every file gets these checks."""

import re
from dataclasses import dataclass

import numpy as np

from plumbfit.arrays import Flags
from plumbfit.errors import InputError
from plumbfit.sources.names import loose
from plumbfit.sources.options import option_hint
from plumbfit.sources.text.blocks import BLANKS, Block, blank_bytes
from plumbfit.sources.text.head import Head, is_value, is_word
from plumbfit.sources.text.totals import has_total_label

_MOST_NOTES = 20
_COMMENT = ord("#")
_NOTE = re.compile(r"^\W*\*|^(?i:sources?|notes?|quelle|exported|generated|printed)\b.*\w")


@dataclass
class Rows:
    """A flag for each row of the block."""

    block: Block
    placed: Flags  # rows that have a place among the results: not blank lines, comments or notes
    data: Flags  # those of them that are not empty
    notes: list[str]


def rows_of(block: Block, head: Head, name: str, is_sheet: bool) -> Rows:
    empty = _empty(block)
    lone = empty & (block.cells == 1)
    if head.width == 1 and lone.any():  # "" is how one empty cell is written
        lone &= block.first_codes != ord('"')
    rows = Rows(block, ~lone, ~empty, [])
    _drop_comments(rows, head, name)
    if block.is_last:
        _drop_foot(rows, head, name)
    _require_lengths(rows, head, name)
    if block.breaks and head.width > 1 and not is_sheet:
        _refuse_swallowed_rows(block, head, name)
    return rows


def _empty(block: Block) -> Flags:
    blank = np.zeros(256, bool)
    blank[list(blank_bytes(block.separator))] = True
    codes, starts = block.codes, block.starts
    empty: Flags = blank.take(block.first_codes)
    for step in range(1, 3):  # which clears nearly all rows, even quoted or indented ones
        if empty.any():
            empty &= blank[codes[np.minimum(starts + step, block.ends - 1)]]
    if empty.any():
        lengths = (block.ends - starts)[empty]
        cells = blank[np.frombuffer(block.only(empty), np.uint8)]
        empty[empty] = np.logical_and.reduceat(cells, np.cumsum(lengths) - lengths)
    return empty


def _drop_comments(rows: Rows, head: Head, name: str) -> None:
    block, had_values = rows.block, False
    for row in np.flatnonzero(block.first_codes == _COMMENT).tolist():
        if head.is_comment(cells := block.row(row)):
            rows.placed[row] = rows.data[row] = False
            had_values |= len(cells) == head.width and head.has_values(cells)
    if had_values:
        rows.notes.append(f"Left out rows of {name} that start with #, as comments.")


def _drop_foot(rows: Rows, head: Head, name: str) -> None:
    """Empty rows at the end are no rows, nor are notes below the table."""
    block, filled = rows.block, np.flatnonzero(rows.data).tolist()
    end = len(filled)
    for position in reversed(range(max(end - _MOST_NOTES, 1), end)):
        row = filled[position]
        cells = [cell for cell in block.row(row) if cell.strip()]
        if head.width == 1 or len(cells) > max(head.width // 3, 1) or any(map(is_value, cells)):
            break
        above = filled[position - 1]
        is_apart = not rows.data[row - 1] or has_total_label(block.row(above))
        is_sentence = block.cells[row] == 1 and len(cells[0].split()) > 1 and not block.is_cut
        if is_word(cells[0]) and (is_apart or is_sentence or _NOTE.search(cells[0])):
            end = position
    if end < len(filled):
        rows.notes.append(f"Left out {name} from line {block.line(filled[end]):,} on, as notes.")
    last = filled[end - 1] if end else -1
    rows.placed[last + 1 :] = rows.data[last + 1 :] = False
    if block.is_cut and last == len(block) - 1 >= 0 and block.cells[last] < head.width:
        raise InputError(
            f"Line {block.line(last):,} of {name} ends in a row that stops short. The file may be "
            "cut short; write it again."
        )


def _require_lengths(rows: Rows, head: Head, name: str) -> None:
    block, width = rows.block, head.width
    wrong = block.cells != width if block.separator == BLANKS else block.cells > width
    if not (wrong := np.flatnonzero(wrong & rows.data)).size:
        return
    # Most such rows only end in spare separators.
    spare, last = block.cells[wrong] - width, block.ends[wrong] - 2
    last -= block.codes[last] == ord("\r")
    harmless = spare > 0
    for step in range(min(int(spare.max()), 20)):
        harmless &= (spare <= step) | (
            block.codes[np.maximum(last - step, 0)] == ord(block.separator)
        )
    for row in wrong[~harmless | (spare > 20)].tolist():
        cells = block.row(row)
        if len(cells) < width or "".join(cells[width:]).strip():
            raise InputError(
                second_table(rows, head, name, row) or _wrong_length(block, head, name, row)
            )


def _wrong_length(block: Block, head: Head, name: str, row: int) -> str:
    line, cells = block.line(row), block.cells[row]
    problem = f"Line {line:,} of {name} has {cells} cells, but the header has {head.width}."
    hint = option_hint("separator", '";"', "--separator")
    if block.cells[row] < head.width:
        return f"{problem} Between spaces, nothing shows which are missing. Write NA for each."
    return (
        f"{problem} Put quotes around a cell that holds {block.separator!r} or, if the separator "
        f"is another, {hint}."
    )


def _refuse_swallowed_rows(block: Block, head: Head, name: str) -> None:
    """Two stray quotes can pass for a cell with line breaks, but each line is then a whole row."""
    rows, cells = block.line_cells()
    lines, whole = np.bincount(rows), np.bincount(rows, cells == head.width)
    for row in np.flatnonzero((lines > 1) & (lines == whole)).tolist():
        texts = block.row_text(row).replace('"', "").split("\n")
        if all(head.has_values(text.split(block.separator)) for text in texts):
            raise InputError(
                f"Line {block.line(row):,} of {name} has a quote that closes in a later row. "
                "Double the quote, or remove it."
            )


def second_table(rows: Rows, head: Head, name: str, row: int) -> str | None:
    """A message, if this row or one of the next few is the header of another table."""
    block, names = rows.block, set(map(loose, head.names)) - {""}
    for later in range(row, min(row + 4, len(block))):
        cells = block.row(later)
        if any(map(is_value, cells)):
            break
        words = {loose(cell) for cell in cells if is_word(cell)}
        above_numbers = {loose(cells[k]) for k in head.measures if k < len(cells)} & words
        follows_gap = not rows.data[max(row - 2, 0) : later].all()
        if len(words & names) >= min(len(names), 2) or (follows_gap and len(above_numbers) > 1):
            return (
                f"Line {block.line(later):,} of {name} is the header of a second table, below the "
                "first. Keep one table in a file; several files can be fitted together."
            )
    return None
