"""A CSV or TSV file as a part of a table.

A large, regular file is parsed in place by Polars. Any other, or one that turns out irregular, is
first rewritten as a regular one.
"""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

import polars as pl

from plumbfit.errors import InputError, warn
from plumbfit.output import scratch_file
from plumbfit.tables import layout, numbers, text_stream
from plumbfit.tables.cells import Spelling
from plumbfit.tables.options import Files, option_hint
from plumbfit.tables.parts import Chunk, Part, frames_of
from plumbfit.tables.text_stream import HEAD_BYTES, named_errors, split_rows

_SPARE = "spare"  # a column past the last, to catch rows with too many cells


class TextFile(Part):
    name: str
    is_text_file = True

    def __init__(
        self,
        path: Path,
        name: str,
        options: Files,
        na: tuple[str, ...] | None,
        wanted: Collection[str],
        keys: Sequence[tuple[str, Any]] = (),
    ) -> None:
        """`keys` are columns with one value, from the names of the folders above the file."""
        self._path, self.name, self._options = path, name, options
        with named_errors(name), text_stream.open_bytes(path) as file:
            head = file.read(HEAD_BYTES) + file.readline(64 * HEAD_BYTES)
            self._small = not file.read(1)
            encoding = options.encoding or text_stream.encoding_of(head)
            text = (
                codecs.getincrementaldecoder(encoding)().decode(head, self._small).lstrip("\ufeff")
            )
        if not text.strip():
            raise InputError(f"{name} is empty. It needs a header and rows of data.")
        self.separator = options.separator or text_stream.separator_of(text)
        # Spaces before a cell are its own, unless they pad a quote or are the separator.
        self._padded = self.separator == " " or f'{self.separator} "' in text
        self._read_header(text, wanted)
        self._keys = {
            key: None if value is None else str(value)
            for key, value in keys
            if key not in self.columns
        }
        self._width, self.columns = len(self.columns), [*self.columns, *self._keys]
        self.spelling = Spelling(
            True, na, options.decimal, self._usual_decimal(), self.separator == ";"
        )
        self._copy: IO[bytes] | None = None
        self._typed = not self._small and self._plain_numbers()
        # Looking for marks such as NA slows the parser, so it waits until some are seen.
        marks = set(self.spelling.missing_numbers) - {""}
        self._has_missing = any(not marks.isdisjoint(row) for row in self._sample)
        self._most_rows: int | None = None
        regular = encoding in ("ascii", "utf-8", "utf-8-sig") and not text_stream.is_gzip(path)
        odd = self._padded or re.search(r"\r[^\n]", text)
        if self._small or odd or not regular or self._ends_oddly():
            self._rewrite()

    def _read_header(self, text: str, wanted: Collection[str]) -> None:
        reader, line = split_rows(text, self.separator, self._padded), self._options.header_line
        try:
            rows = [(reader.line_num, row) for row in islice(reader, (line or 0) + 1000)]
        except csv.Error as error:
            raise InputError(f"{self.name} is not a table of text: {error}.") from error
        if line is None:
            header = layout.find_header([row for _, row in rows], wanted)
        else:
            header = next((i for i, (end, _) in enumerate(rows) if end >= line), len(rows) - 1)
        self._header_rows, self._header_lines = header + 1, rows[header][0]
        self._header: list[str] = rows[header][1]
        self.columns = [" ".join(cell.split()) for cell in rows[header][1]]
        self._sample = [row for _, row in rows[header + 1 : None if self._small else -1]]

    @property
    def header(self) -> Sequence[str]:
        return [*self._header, *self._keys]

    def _usual_decimal(self) -> str | None:
        cells = [cell for row in self._sample[:200] for cell in row if "." in cell or "," in cell]
        return (
            numbers.decimal_mark(numbers.tidy(pl.Series(cells).str.strip_chars()))
            if cells
            else None
        )

    def _plain_numbers(self) -> bool:
        mark = self.spelling.decimal or self.spelling.usual_decimal
        return mark == "." or (mark is None and not self.spelling.semicolons)

    def _ends_oddly(self) -> bool:
        """Whether the last row is short or may be a total."""
        with self._path.open("rb") as file:
            file.seek(-HEAD_BYTES, io.SEEK_END)
            line = file.read().decode(errors="replace").rstrip("\r\n ").rpartition("\n")[2]
        row: list[str] = next(split_rows(line.replace("\r", ""), self.separator, self._padded), [])
        return len(row) < self._width or layout.may_be_total(row) or not any(row)

    def _rewrite(self) -> None:
        self._copy = io.BytesIO() if self._small else scratch_file(self)
        with named_errors(self.name), text_stream.open_bytes(self._path) as file:
            encoding = self._options.encoding or text_stream.encoding_of(
                text_stream.telling_bytes(self._path)
            )
            output = io.TextIOWrapper(self._copy, "utf-8", newline="")
            writer, count, last = csv.writer(output), 0, []
            with io.TextIOWrapper(file, encoding, newline="") as text:
                for last in self._checked_rows(text):
                    writer.writerow(last)
                    count += 1
            output.detach().flush()
        if count > 2 and layout.may_be_total(last) and self._last_row_is_sum():
            self._most_rows = count - 1
            warn(f"Left out the last row of {self.name}, which is the total of the others.")

    def _checked_rows(self, text: IO[str]) -> Iterator[list[str]]:
        lines = _Lines(text)
        reader, width = split_rows(lines, self.separator, self._padded), self._width
        try:
            for row in islice(reader, self._header_rows, None):
                line = f"Line {reader.line_num:,} of {self.name}"
                if lines.ended or (len(row) < width and any(row) and lines.unfinished):
                    cause = "a quote that never closes" if lines.ended else "a row that stops short"
                    raise InputError(
                        f"{line} ends in {cause}. The file may be cut short; write it again."
                    )
                if len(row) > width and "".join(row[width:]).strip():
                    hint = option_hint("separator", '";"', "--separator")
                    raise InputError(
                        f"{line} has {len(row)} cells, but the header has {width}. Put quotes "
                        f"around a cell that holds {self.separator!r} or, if the separator is "
                        f"another, {hint}."
                    )
                if "".join(row).strip():
                    yield row[:width] + [""] * (width - len(row))
        except csv.Error as error:
            raise InputError(
                f"Cannot read line {reader.line_num:,} of {self.name}: {error}. Look above it for "
                "a quote that never closes."
            ) from error

    def _last_row_is_sum(self) -> bool:
        mark = self.spelling.decimal or self.spelling.usual_decimal or "."
        sums, last = [0.0] * self._width, []
        for frame in frames_of(self._scan(None).drop(_SPARE)):
            values = [numbers.parse(numbers.tidy(cells.str.strip_chars()), mark) for cells in frame]
            sums = [total + float(part.sum()) for total, part in zip(sums, values, strict=True)]
            last = [part[-1] or 0.0 for part in values]
        verdicts = [layout.is_sum_of(a, b - a) for a, b in zip(last, sums, strict=True) if a]
        return 2 * sum(verdicts) >= max(len(verdicts), 1)

    def _scan(self, missing: list[str] | None, floats: Collection[str] = ()) -> pl.LazyFrame:
        """Columns are named by position, as a header may repeat a name or leave one out."""
        keys = [*map(str, range(self._width)), _SPARE]
        copy: Any = self._copy
        return pl.scan_csv(
            self._path if copy is None else copy.getvalue() if self._small else copy.name,
            has_header=False,
            separator=self.separator if copy is None else ",",
            skip_lines=self._header_lines if copy is None else 0,
            schema={key: pl.Float64 if key in floats else pl.String for key in keys},
            missing_columns="insert",
            extra_columns="ignore",
            n_rows=self._most_rows,
            raise_if_empty=False,
            glob=False,
            null_values=missing,
        )

    def frames(self) -> Iterator[pl.DataFrame]:
        """Every column as the text that it has in the file."""
        for cells in self._read({}, ()):
            yield pl.DataFrame([*cells.values(), *self._constants(cells).values()])

    def chunks(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[Chunk]:
        positions = {column: str(position) for position, column in enumerate(self.columns)}
        keys = {name: positions[name] for name in names if name not in self._keys}
        for cells in self._read(keys, set(numbers) & set(keys)):
            yield {name: cells[key] for name, key in keys.items()} | self._constants(cells)

    def _constants(self, cells: dict[str, pl.Series]) -> dict[str, pl.Series]:
        rows = len(next(iter(cells.values()), ()))
        return {
            key: pl.repeat(value, rows, dtype=pl.String, eager=True).alias(f"={key}")
            for key, value in self._keys.items()
        }

    def _read(
        self, keys: dict[str, str], numbers: Collection[str]
    ) -> Iterator[dict[str, pl.Series]]:
        """The quickest way that works. When one fails, the next goes on from the same row."""
        given = 0
        while True:
            typed, seen = self._typed and bool(numbers), 0
            try:
                for frame in frames_of(
                    self._typed_query(keys, numbers) if typed else self._text_query()
                ):
                    cells, repeated = frame.to_dict(), max(given - seen, 0)
                    self._check_rows(cells, cells.pop(_SPARE), typed)
                    seen += len(frame)
                    if seen > given or not given:
                        given = seen
                        yield (
                            {key: column[repeated:] for key, column in cells.items()}
                            if repeated
                            else cells
                        )
                return
            except pl.exceptions.PolarsError as error:
                self._slow_down(typed, error)

    def _slow_down(self, typed: bool, error: Exception) -> None:
        if typed and not self._has_missing:
            self._has_missing = True
        elif typed:
            self._typed = False
        elif self._copy is None:
            self._rewrite()
        else:
            raise InputError(f"Cannot read {self.name}: {str(error).splitlines()[0]}") from error

    def _text_query(self) -> pl.LazyFrame:
        return self._scan(None).filter(
            pl.any_horizontal(pl.all().str.contains(r"\S").fill_null(False))
        )

    def _typed_query(self, keys: dict[str, str], numbers: Collection[str]) -> pl.LazyFrame:
        """Only the columns used, with numbers parsed as they are read."""
        only_numbers = len(numbers) == len(keys)
        missing = self.spelling.missing_numbers if only_numbers else self.spelling.missing_texts
        return self._scan(
            missing if self._has_missing else None, {keys[name] for name in numbers}
        ).select(*keys.values(), _SPARE)

    def _check_rows(self, cells: dict[str, pl.Series], spare: pl.Series, typed: bool) -> None:
        if spare.null_count() < len(spare) and spare.str.contains(r"\S").any():
            raise pl.exceptions.ShapeError("a row has too many cells")
        # Only the other columns can tell a blank line from a row of missing cells.
        doubtful = typed and self._copy is None and all(c.has_nulls() for c in cells.values())
        if (
            doubtful
            and pl.select(pl.all_horizontal(c.is_null() for c in cells.values()).any()).item()
        ):
            self._has_missing = True
            raise pl.exceptions.NoDataError("a row may be blank")

    def sample(self, names: Sequence[str]) -> Chunk:
        positions = {column: position for position, column in enumerate(self.columns)}
        rows = [
            row[: self._width] + list(self._keys.values())
            for row in self._sample
            if len(row) >= self._width
        ][: self._most_rows]
        return {
            name: pl.Series([row[positions[name]] for row in rows], dtype=pl.String)
            for name in names
        }


class _Lines:
    """Lines of text, noting how they end."""

    def __init__(self, text: Iterable[str]) -> None:
        self._text, self.ended, self.unfinished = text, False, False

    def __iter__(self) -> Iterator[str]:
        for line in self._text:
            self.unfinished = line[-1] not in "\r\n"
            yield line
        self.ended = True
