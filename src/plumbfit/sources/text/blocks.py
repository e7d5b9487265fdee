"""Text cut into blocks of whole rows, made regular so that every parser agrees on them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from plumbfit.arrays import Array, Flags, Integers
from plumbfit.errors import InputError
from plumbfit.kernels.lines import WORD, find_rows

BLANKS = " "
"""As a separator, it stands for any run of spaces and tabs."""

MOST_ROW_BYTES = 1 << 27

_QUOTE, _FEED, _RETURN, _TAB, _SPACE = b'"\n\r\t '
_NEVER_IN_UTF8 = 0xFF


@dataclass(frozen=True)
class Block:
    """Each row ends with a line feed, and quotes stand only around whole cells."""

    text: bytes
    separator: str
    ends: Integers  # of each row
    cells: Integers  # in each row
    breaks: int  # line feeds within cells
    first_line: int  # counting from 1
    is_last: bool = False
    is_cut: bool = False  # whether the file stops with no line ending

    def __len__(self) -> int:
        return len(self.ends)

    @cached_property
    def codes(self) -> Array:
        return np.frombuffer(self.text, np.uint8)

    @cached_property
    def starts(self) -> Integers:
        return np.concatenate([[0], self.ends])[:-1]

    @cached_property
    def first_codes(self) -> Array:
        """Of each row."""
        return self.codes.take(self.starts)

    def row_text(self, row: int) -> str:
        return self.text[self.starts[row] : self.ends[row]].decode().rstrip("\r\n")

    def row(self, row: int) -> list[str]:
        return split(self.row_text(row), self.separator)

    def line(self, row: int) -> int:
        """The line on which a row starts."""
        earlier = self.text.count(b"\n", 0, self.starts[row]) if self.breaks else row
        return self.first_line + int(earlier)

    def only(self, rows: Flags) -> bytes:
        """The text of some rows."""
        if rows.all():
            return self.text
        return self.codes[np.repeat(rows, self.ends - self.starts)].tobytes()

    def line_cells(self) -> tuple[Integers, Integers]:
        """The row that each line is in, and how many cells it would have if quotes were not."""
        ends, cells, _, _ = _outline(self.text, self.separator, _NEVER_IN_UTF8)
        return np.searchsorted(self.ends, ends), cells


def blank_bytes(separator: str) -> bytes:
    """Those of which a row of empty cells is made."""
    return f' \t\r\n"{separator}'.encode()


def split(row: str, separator: str) -> list[str]:
    """The cells of one regular row."""
    if '"' not in row:
        return row.split(separator)
    mark = re.escape(separator)
    cells = re.findall(rf'(?:^|{mark})(?:"((?:[^"]++|"")*+)"|([^{mark}]*))', row)
    return [quoted.replace('""', '"') or bare for quoted, bare in cells]


def first_rows(text: str, separator: str, most: int) -> list[tuple[int, list[str]]]:
    """The line on which each ends, and its cells. They may be irregular, as a title often is."""
    if separator == BLANKS:
        text = re.sub(r"(?m)^ +| +(?=\r?$)", "", text.replace("\t", " "))
    padded = separator == BLANKS or f'{separator} "' in text
    lines = io.StringIO(text, newline="")
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=padded), []
    try:
        for row in reader:
            rows.append((reader.line_num, row))
            if len(rows) == most:
                break
    except csv.Error:  # a cell too long for this reader: the rows so far must do
        pass
    return rows


def blocks_of(pieces: Iterable[bytes], separator: str, skipped: int, name: str) -> Iterator[Block]:
    """One block or more, after `skipped` lines. The last has at least a piece, if the file does."""
    line, rest = skipped + 1, b""
    for piece, is_last in _with_last(_after_lines(pieces, skipped), separator):
        text = rest + piece
        if b"\n" not in text:  # lines end in a return alone; a feed may yet follow the last
            text = text[:-1].replace(b"\r", b"\n") + text[-1:]
        is_cut = is_last and text[-1:] not in (b"", b"\n", b"\r")
        if is_last and text[-1:] not in (b"", b"\n"):
            text += b"\n"
        block, rest = _whole_rows(text, separator, line, is_last, name)
        line += len(block) + block.breaks
        if len(rest) > MOST_ROW_BYTES or (is_last and rest):
            raise InputError(
                f"Line {line:,} of {name} has a quote that never closes"
                + ("" if is_last else f", or passes the limit of {MOST_ROW_BYTES >> 20} MiB a row")
                + ". Double the quote or remove it or, if the file was cut short, write it again."
            )
        if is_last or len(block):
            yield replace(block, is_last=is_last, is_cut=is_cut)


def _after_lines(pieces: Iterable[bytes], count: int) -> Iterator[bytes]:
    """The head lies within the first piece."""
    for piece in pieces:
        ends = re.finditer(rb"\r\n?|\n|\Z", piece)
        start = max((end.end() for _, end in zip(range(count), ends, strict=False)), default=0)
        yield piece[start:]
        count = 0


def _with_last(pieces: Iterator[bytes], separator: str) -> Iterator[tuple[bytes, bool]]:
    """The last two that are not empty rows come as one, so that a table's foot is seen whole."""
    blank, held = blank_bytes(separator), list[bytes]()
    for piece in pieces:
        is_blank = not (piece[:999].strip(blank) or piece.strip(blank))  # the first spares a copy
        if held and is_blank and len(held[-1]) < MOST_ROW_BYTES:
            held[-1] += piece
            continue
        if len(held) == 2:
            yield held.pop(0), False
        held.append(piece)
    yield b"".join(held), True


def _outline(
    text: bytes, separator: str, quote: int = _QUOTE
) -> tuple[Integers, Integers, int, bool]:
    tail = np.frombuffer(text[len(text) // WORD * WORD :].ljust(WORD, b"\n"), np.uint8)
    ends, cells = np.empty((2, len(text) + WORD), np.int32)
    rows, breaks, regular = find_rows(
        np.frombuffer(text, np.uint8), tail, ord(separator), quote, ends, cells
    )
    rows = int(np.searchsorted(ends[:rows], len(text), "right"))  # less those of the padding
    return ends[:rows].copy(), cells[:rows].copy(), breaks, regular


def _whole_rows(
    text: bytes, separator: str, line: int, is_last: bool, name: str
) -> tuple[Block, bytes]:
    """The rows that end in the text, and what is left over."""
    end = len(text) if is_last else text.rfind(b"\n") + 1
    text, rest = text[:end], text[end:]
    tidy = _single_spaced(text) if separator == BLANKS else text
    ends, cells, breaks, regular = _outline(tidy, separator)
    if not regular or ((not len(ends) or ends[-1] < len(tidy)) and b'"' in text):
        text, unfinished = _repaired(text, separator, line, name)
        tidy, rest = _single_spaced(text) if separator == BLANKS else text, unfinished + rest
        ends, cells, breaks, _ = _outline(tidy, separator)
    return Block(tidy, separator, ends, cells, breaks, line), rest


def _single_spaced(text: bytes) -> bytes:
    codes = np.frombuffer(text, np.uint8)
    blank = (codes == _SPACE) | (codes == _TAB)
    if b'"' in text:
        blank &= ~np.logical_xor.accumulate(codes == _QUOTE)
    follows_gap = np.concatenate([[True], blank | (codes == _FEED)])[:-1]
    kept = ~(blank & follows_gap)
    codes, blank = codes[kept], blank[kept]
    codes[blank] = _SPACE
    blank[:-1] &= (codes[1:] == _FEED) | (codes[1:] == _RETURN)
    return bytes(codes[~blank].tobytes())


@cache
def _irregularity(separator: str) -> re.Pattern[bytes]:
    marks = r" \t" if separator == BLANKS else re.escape(separator)
    pad = "" if separator == BLANKS else "[ ]*+"
    pattern = rf"""
        (?<![^\r\n]) (?P<comment> \#[ ] [^\r\n]*+ )
        | (?<![^{marks}\r\n]) (?:
            {pad} (?P<quoted> "(?:[^"]++|"")*+" ) {pad} (?=[{marks}\r\n])
            | (?P<literal> (?: "[^"\r\n]*+" | (?!{pad}") [^"{marks}\r\n]++ " ) [^{marks}\r\n]*+ )
            | (?P<open> {pad} " )
        )
        | \r(?!\n)
    """
    return re.compile(pattern.encode(), re.VERBOSE)


def _repaired(text: bytes, separator: str, line: int, name: str) -> tuple[bytes, bytes]:
    """Regular rows, and the rest from the row of a quote that may yet close.

    A quote within a cell, as in 15", is part of it, and spaces around a quoted cell are not.
    """
    parts, done = list[bytes](), 0
    row_start, parts_before = 0, 0
    for match in _irregularity(separator).finditer(text):
        if (feed := text.rfind(b"\n", done, match.start())) >= 0:
            parts.append(text[done : feed + 1])
            done = row_start = feed + 1
            parts_before = len(parts)
        if match["open"]:
            if b'"' in text[match.end() :].replace(b'""', b""):
                number = line + len(re.findall(rb"\r\n?|\n", text[: match.start()]))
                raise InputError(
                    f"Line {number:,} of {name} has a quote that never closes, or closes in a "
                    "later row. Double the quote, or remove it."
                )
            return b"".join(parts[:parts_before]), text[row_start:]
        literal = match["literal"] and b'"' + match["literal"].replace(b'"', b'""') + b'"'
        comment = match["comment"] and match["comment"].replace(b'"', b"'")
        parts += [text[done : match.start()], match["quoted"] or literal or comment or b"\n"]
        done = match.end()
    return b"".join([*parts, text[done:]]), b""
