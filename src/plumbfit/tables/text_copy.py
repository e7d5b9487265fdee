"""A text file's rows, checked and written again as plain UTF-8 CSV with no header."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO

from plumbfit.errors import InputError
from plumbfit.output import scratch_file
from plumbfit.tables import layout, text_stream
from plumbfit.tables.options import option_hint
from plumbfit.tables.text_head import Head


class Copy:
    """Blank lines are left out. Rows of empty cells stay, unless they end the file."""

    def __init__(self, head: Head) -> None:
        self._head = head
        self._file: IO[bytes] = io.BytesIO() if head.is_whole_file else scratch_file(self)
        self.rows, self.has_empty_rows = 0, False
        self.totals: list[tuple[int, int]] = []  # (row, line) of rows labelled as totals
        with text_stream.named_errors(head.name), text_stream.open_bytes(head.path) as file:
            stretches = text_stream.stretches(head.path)
            encoding = head.options.encoding or text_stream.encoding_of(stretches)
            with io.TextIOWrapper(file, encoding, newline="") as text:
                self._write(text)

    @property
    def source(self) -> bytes | str:
        return self._file.getvalue() if isinstance(self._file, io.BytesIO) else self._file.name

    def _write(self, text: Iterable[str]) -> None:
        output = io.TextIOWrapper(self._file, "utf-8", newline="")
        try:
            writer, width, empty = csv.writer(output), self._head.width, 0
            for line, row in self._checked_rows(text):
                if not "".join(row).strip():
                    empty += len(row) > 1 or (width == 1 and row == [""])
                    continue
                if empty:
                    writer.writerows([[""] * width] * empty)
                    self.rows, self.has_empty_rows, empty = self.rows + empty, True, 0
                if layout.may_be_total(row):
                    self.totals.append((self.rows, line))
                writer.writerow(row if len(row) == width else (row + [""] * width)[:width])
                self.rows += 1
        finally:
            output.detach().flush()

    def _checked_rows(self, text: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        head, lines = self._head, _Lines(text)
        reader = text_stream.split_rows(lines, head.separator, head.padded)
        try:
            list(islice(reader, head.header_rows))
            lines.recent.clear()
            for row in reader:
                if len(row) != head.width or len(lines.recent) > 1 or lines.ended:
                    self._check(row, lines, reader.line_num)
                lines.recent.clear()
                yield reader.line_num, row
        except csv.Error as error:
            raise InputError(
                f"Line {reader.line_num - len(lines.recent) + 1:,} of {head.name} has a quote "
                f"that never closes, or closes in a later row ({error}). Double the quote, or "
                "remove it."
            ) from error

    def _check(self, row: list[str], lines: "_Lines", number: int) -> None:
        head, line = self._head, f"Line {number:,} of {self._head.name}"
        unfinished = lines.recent[-1][-1] not in "\r\n"
        if lines.ended or (len(row) < head.width and any(row) and unfinished):
            cause = "a quote that never closes" if lines.ended else "a row that stops short"
            raise InputError(f"{line} ends in {cause}. The file may be cut short; write it again.")
        if len(lines.recent) > 1:  # a cell with line breaks, or a stray quote that swallowed rows
            next(
                csv.reader(
                    lines.recent,
                    delimiter=head.separator,
                    skipinitialspace=head.padded,
                    strict=True,
                )
            )
        if "".join(row[head.width :]).strip():
            hint = option_hint("separator", '";"', "--separator")
            raise InputError(
                f"{line} has {len(row)} cells, but the header has {head.width}. Put quotes around "
                f"a cell that holds {head.separator!r} or, if the separator is another, {hint}."
            )


class _Lines:
    """Lines of text, keeping those of the current row."""

    def __init__(self, text: Iterable[str]) -> None:
        self._text, self.ended, self.recent = text, False, list[str]()

    def __iter__(self) -> Iterator[str]:
        for line in self._text:
            self.recent.append(line)
            yield line
        self.ended = True
