"""What the start of a text file shows: its encoding, separator, header and first rows."""

import codecs
import csv
import io
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from plumbfit.errors import InputError
from plumbfit.tables import layout, text_stream
from plumbfit.tables.options import Files
from plumbfit.tables.text_stream import HEAD_BYTES, SEPARATORS, named_errors, split_rows

_SAMPLE_ROWS = 1000


class Head:
    def __init__(self, path: Path, name: str, options: Files, wanted: Collection[str]) -> None:
        self.path, self.name, self.options = path, name, options
        with named_errors(name), text_stream.open_bytes(path) as file:
            start = file.read(HEAD_BYTES) + file.readline(64 * HEAD_BYTES)
            self.is_whole_file = not file.read(1)
            self._encoding = options.encoding or text_stream.encoding_of([start])
            decoder = codecs.getincrementaldecoder(self._encoding)()
            self._text = decoder.decode(start, self.is_whole_file).lstrip("\ufeff")
        if not self._text.strip():
            raise InputError(f"{name} is empty. It needs a header and rows of data.")
        self.separator = options.separator or text_stream.separator_of(
            self._text, self._separators(wanted)
        )
        # Spaces before a cell are its own, unless they pad a quote or are the separator.
        self.padded = self.separator == " " or f'{self.separator} "' in self._text
        self._read_header(wanted)

    def _separators(self, wanted: Collection[str]) -> list[str]:
        """Those that split a header into the most of the wanted columns."""
        lines = self._text.splitlines()[: layout.HEADER_WITHIN]
        words = [line.replace('"', "") for line in lines if re.search(r"[^\W\deE]", line)] or lines[
            :1
        ]
        found = {
            s: max(layout.header_score(line.split(s), wanted)[0] for line in words)
            for s in SEPARATORS
        }
        return [separator for separator, count in found.items() if count == max(found.values())]

    def _read_header(self, wanted: Collection[str]) -> None:
        reader, line = split_rows(self._text, self.separator, self.padded), self.options.header_line
        try:
            rows = [(reader.line_num, row) for row in islice(reader, (line or 0) + _SAMPLE_ROWS)]
        except csv.Error as error:
            raise InputError(f"{self.name} is not a table of text: {error}.") from error
        if line is None:
            at = layout.find_header([row for _, row in rows], wanted)
        else:
            at = next((i for i, (end, _) in enumerate(rows) if end >= line), len(rows) - 1)
        self.header: list[str] = rows[at][1]
        self.header_rows, self.header_lines, self.width = at + 1, rows[at][0], len(self.header)
        below = rows[at + 1 : None if self.is_whole_file else -1]
        self.sample: list[list[str]] = [
            row[: self.width] for _, row in below if len(row) >= self.width
        ]

    def is_regular(self) -> bool:
        """Whether the file is large, and its two ends look like what Polars reads in place."""
        plain = self._encoding in ("ascii", "utf-8", "utf-8-sig") and not text_stream.is_gzip(
            self.path
        )
        if self.is_whole_file or self.padded or not plain or re.search(r"\r[^\n]", self._text):
            return False
        with self.path.open("rb") as file:
            file.seek(-HEAD_BYTES, io.SEEK_END)
            lines = file.read().decode(errors="replace").strip().replace("\r", "").split("\n")
        last: list[list[str]] = [
            next(split_rows(line, self.separator, False), [])
            for line in lines[-layout.FOOTER_WITHIN :]
        ]
        return len(last[-1]) >= self.width and not any(map(layout.may_be_total, last + self.sample))
