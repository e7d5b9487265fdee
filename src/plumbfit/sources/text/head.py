"""What the start of a file of cells shows: its separator, its header and its kinds of column."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from plumbfit.errors import InputError
from plumbfit.sources.columns.cells import missing_numbers
from plumbfit.sources.columns.numbers import is_known_unit
from plumbfit.sources.names import loose
from plumbfit.sources.options import Files, option_hint
from plumbfit.sources.text.blocks import BLANKS, first_rows

HEADER_WITHIN = 100
"""How many rows are searched for the header."""

_SAMPLE_ROWS = 100
_MOST_HEADER_ROWS = 5
_SEPARATORS = (",", ";", "\t", "|", BLANKS)
_VALUE = re.compile(
    r"""[\s"(+−$€£¥-]*[.,]?\d[\d\s.,:/'+-]*(?:[eE][-+]?\d+|T[\d:.+Z-]+)?[\s)%$€£¥]*"""
)
_MISSING = frozenset(missing_numbers(None))


class Row(NamedTuple):
    line: int  # on which it ends
    cells: list[str]


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    return _VALUE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell.strip() not in _MISSING and not is_value(cell)


@dataclass(frozen=True)
class Head:
    separator: str
    names: list[str]  # as they are written
    lines: int  # down to the row of names
    sample: list[list[str]]  # rows of data that have every cell
    has_comments: bool  # above the data, which shows that # starts a comment in this file
    further: Sequence[Row] = ()  # rows below the names that seem to be part of the header

    @property
    def width(self) -> int:
        return len(self.names)

    @cached_property
    def measures(self) -> list[int]:
        """The columns that hold numbers or dates."""
        return _measures(self.sample)

    def column(self, position: int) -> list[str]:
        """The sample's cells that are not missing."""
        return [cell for row in self.sample if (cell := row[position].strip()) not in _MISSING]

    def further_rows(self, na: Collection[str] | None) -> Sequence[Row]:
        """None, if the user has named one of their words as a missing cell."""
        cells = (cell.strip() for row in self.further for cell in row.cells if cell.strip())
        return self.further if set(na or ()).isdisjoint(cells) else ()

    def has_values(self, cells: Sequence[str]) -> bool:
        return any(is_value(cells[k]) for k in self.measures if k < len(cells))

    def is_comment(self, cells: Sequence[str]) -> bool:
        return _is_comment(cells, self.width, self.separator, self.has_comments)


def _measures(rows: list[list[str]]) -> list[int]:
    columns = (
        [c for c in cells if c.strip() not in _MISSING] for cells in zip(*rows[:30], strict=True)
    )
    return [
        k for k, cells in enumerate(columns) if 2 * sum(map(is_value, cells)) >= max(len(cells), 1)
    ]


def read_head(text: str, name: str, options: Files, wanted: Collection[str]) -> Head:
    """`text` is the file's first lines."""
    if not text.strip():
        raise InputError(f"{name} is empty. It needs a header and rows of data.")
    forms, count = set(map(loose, wanted)), (options.header_line or HEADER_WITHIN) + _SAMPLE_ROWS
    separator = options.separator or _separator(text, forms, options.names)
    rows = [Row(*row) for row in first_rows(text, separator, count)]
    if not any(row.cells for row in rows):
        raise InputError(f"{name} is not a table of text: its first cell is too long for a name.")
    if options.header_line:
        at = next(
            (k for k, row in enumerate(rows) if row.line >= options.header_line), len(rows) - 1
        )
    else:
        at = _row_above_data(rows, len(options.names)) if options.names else _header(rows, forms)
    names = list(options.names or _uncommented(rows[at].cells, rows[at + 1 :]))
    has_comments = any(row.cells and row.cells[0].startswith("#") for row in rows[: max(at, 0)])
    if not options.names:
        names, was_commented = _without_mark(names, forms), names != rows[at].cells
        has_comments |= was_commented or names[:1] != rows[at].cells[:1]
    below = [
        row
        for row in rows[at + 1 :]
        if _is_filled(row.cells) and not _is_comment(row.cells, len(names), separator, has_comments)
    ]
    if options.names:
        _require_width(name, len(names), below)
    elif not options.header_line and not forms & set(map(loose, names)):
        _require_header(name, names)
    sample = [row.cells[: len(names)] for row in below if len(row.cells) >= len(names)]
    further = _further_header_rows(below, sample, len(names))
    if not options.names:
        above = [row.cells for row in rows[max(at - 2, 0) : at] if len(row.cells) == len(names)]
        names = _completed(names, above, [row.cells for row in further], forms)
    lines = rows[at].line if at >= 0 else 0
    return Head(
        separator, names, lines, sample[len(further) :][:_SAMPLE_ROWS], has_comments, further
    )


def names_among(cells: Sequence[str], forms: Collection[str]) -> int:
    """How many of these loosely spelt names a row has."""
    first = [loose(cell.lstrip("#%/ ")) for cell in cells[:1]]
    return len({*map(loose, cells), *first}.intersection(forms))


def _is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _is_remark(cells: Sequence[str]) -> bool:
    return cells[0] == "#" or cells[0].startswith(("# ", "##"))


def _is_comment(cells: Sequence[str], width: int, separator: str, has_comments: bool) -> bool:
    """A row that starts with # is data if it could be, like one for #ff0000 or for flat # 7."""
    if not cells[0].startswith("#"):
        return False
    if len(cells) == 1 < width or (separator == BLANKS and not cells[0].strip("#")):
        return True
    is_numbered = is_value(cells[0][1:])
    has_values = is_numbered or any(is_value(c) or c in _MISSING - {""} for c in cells[1:])
    if has_values and len(cells) <= width:
        return has_comments and (is_numbered or _is_remark(cells))
    return _is_remark(cells) or has_comments


def _separator(text: str, forms: set[str], names: Sequence[str] | None) -> str:
    """The one that gives the wanted columns, and rows of one length. CleverCSV settles a tie."""
    lines = [
        line for line in re.split(r"[\r\n]+", text, maxsplit=HEADER_WITHIN + 10) if line.strip()
    ]
    lines = lines[: HEADER_WITHIN + 10]
    worded = [line.replace('"', "") for line in lines if re.search(r"[^\W\deE]", line)] or lines[:1]
    candidates = [s for s in _SEPARATORS if s != BLANKS or "\t" in text or " " in text]

    def cells(line: str, separator: str) -> list[str]:
        return line.split(None if separator == BLANKS else separator)

    if not names:
        hopeful = [line for line in worded if any(map(loose(line).__contains__, forms))]
        found = {
            s: max((names_among(cells(line, s), forms) for line in hopeful), default=0)
            for s in candidates
        }
        candidates = [s for s in candidates if found[s] == max(found.values())]
    if len(candidates) > 1:
        fits = {s: _fit(lines, s, forms, names) for s in candidates}
        candidates = [s for s in candidates if fits[s] == max(fits.values())]
    if len(candidates) > 1 and BLANKS in candidates:
        candidates.remove(BLANKS)  # as runs of blanks would hide empty cells
    if len(candidates) == 1 or not any(s in text for s in candidates):
        return candidates[0]
    from clevercsv import Detector

    tail = "\n".join(line[:2000].replace("\0", "") for line in lines[-30:])
    dialect = Detector().detect(tail, delimiters=candidates)
    return dialect.delimiter if dialect and dialect.delimiter in candidates else candidates[0]


def _fit(lines: list[str], separator: str, forms: set[str], names: Sequence[str] | None) -> bool:
    """Whether most rows are as long as the header."""
    rows = [Row(*row) for row in first_rows("\n".join(lines), separator, len(lines))]
    if not any(row.cells for row in rows):
        return False
    at = -1 if names else _header(rows, forms)
    width = len(names or _uncommented(rows[at].cells, rows[at + 1 :]))
    lengths = [len(row.cells) for row in rows[at + 1 :] if row.cells and not _is_remark(row.cells)]
    return 2 * lengths.count(width) > len(lengths) and (width > 1 or bool(names) or len(forms) == 1)


def _header(rows: list[Row], forms: set[str]) -> int:
    """The first row that names the most wanted columns and is more than a title or a remark."""
    scores = []
    for row in rows[:HEADER_WITHIN]:
        scores.append((names_among(row.cells, forms), sum(map(bool, map(str.strip, row.cells)))))
        if scores[-1][0] == len(forms) > 0 and scores[-1][1] > 1 and not _is_remark(row.cells):
            return len(scores) - 1
    named, filled = zip(*scores, strict=True)
    most, widest = max(scores)
    enough = min(widest, 2 if most else max(widest - 1, 2))
    found = [k for k in range(len(scores)) if named[k] == most and filled[k] >= enough]
    # A remark may mention the columns too. Of several, the header is nearest to the data.
    plain = [k for k in found if not (rows[k].cells and _is_remark(rows[k].cells))]
    return plain[0] if plain else found[-1]


def _uncommented(cells: list[str], below: list[Row]) -> list[str]:
    """A header without the # before it, unless that is a column's name."""
    if not cells:
        return [""]
    lengths = Counter(len(row.cells) for row in below if row.cells and not _is_remark(row.cells))
    if cells[0].strip() in ("#", "##", "%", "//"):
        return cells[1:] if lengths[len(cells) - 1] > lengths[len(cells)] else cells
    return cells


def _row_above_data(rows: list[Row], width: int) -> int:
    """In a file with no header, whatever comes before the first full row is a title."""
    for position, row in enumerate(rows):
        is_data = _is_filled(row.cells) and not _is_remark(row.cells)
        if is_data and (len(row.cells) >= width or any(map(is_value, row.cells))):
            return position - 1
    return -1


def _require_width(name: str, width: int, rows: list[Row]) -> None:
    if rows and (longest := max(len(row.cells) for row in rows)) < width:
        raise InputError(
            f"names lists {width} columns, but the rows of {name} have {longest} cells. Give one "
            "name for each."
        )


def _require_header(name: str, cells: list[str]) -> None:
    if 2 * sum(map(is_value, cells)) >= len(cells):
        hint = option_hint("names", '["y", "x", …]', "--names")
        raise InputError(
            f"{name} seems to have no header: it starts with {', '.join(cells[:5])[:80]}. Give its "
            f"columns names: {hint}."
        )


def _further_header_rows(rows: list[Row], sample: list[list[str]], width: int) -> list[Row]:
    """Those of units or the like: words, and no values, above columns of numbers."""
    count = 0
    for row in rows[:_MOST_HEADER_ROWS]:
        if len(row.cells) != width or any(map(is_value, row.cells)):
            break
        count += 1
    for tried in range(count, 0, -1):
        data = sample[tried:]
        measures = _measures(data)
        if data and all(_heads(row.cells, measures, data) for row in rows[:tried]):
            return rows[:tried]
    return []


def _heads(cells: list[str], measures: list[int], data: list[list[str]]) -> bool:
    """A row of data with no numbers looks much the same, but for its names and its signs."""
    words = [cells[k].strip() for k in measures if is_word(cells[k])]
    if not words or any(
        re.fullmatch(r"[?.*-]+|[<>~≤≥]?\s*\d.*", word) for word in words if word != "-"
    ):
        return False
    if any(row[k] == cell for row in data for k, cell in enumerate(cells) if is_word(cell)):
        return False
    has_name = any(
        is_word(cell) and cell.strip() != "-" for k, cell in enumerate(cells) if k not in measures
    )
    has_unit = any(word[0] in "([$€£¥" or is_known_unit(word) for word in words)
    return has_unit or not (has_name or set(words) == {"-"})


def _without_mark(names: list[str], forms: set[str]) -> list[str]:
    """Without a comment's mark before the first name, if it hides one that is wanted."""
    bare = names[0].lstrip("#%/ ")
    return [bare, *names[1:]] if loose(bare) in forms - set(map(loose, names)) else names


def _completed(
    names: list[str], above: list[list[str]], below: list[list[str]], forms: set[str]
) -> list[str]:
    """With each wanted name that only another row of the header has."""
    lacking = forms - set(map(loose, names))
    for cells in (*below, *above):
        names = [
            other if loose(other) in lacking and loose(name) not in forms else name
            for name, other in zip(names, cells, strict=True)
        ]
    if above and not any(names[1:]):  # as pandas writes the name of an index below the others
        return [names[0], *above[0][1:]]
    return names
