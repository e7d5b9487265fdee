"""A CSV or TSV file as a part of a table.

A large, regular file is parsed in place by Polars. Any other, or one that turns out irregular, is
first copied as a regular one.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import polars as pl

from plumbfit.errors import InputError, warn
from plumbfit.tables import layout, numbers
from plumbfit.tables.cells import Spelling
from plumbfit.tables.names import loose
from plumbfit.tables.parts import Chunk, Part, StartAgainError, frames_of
from plumbfit.tables.text_copy import Copy
from plumbfit.tables.text_head import Head

_SPARE = "spare"  # a column past the last, to catch rows with too many cells

_NUMBERS = re.compile(r"[-+.,\deE NA]+")

_Cells: TypeAlias = dict[str, pl.Series]  # by position, as a header may repeat a name or omit one


class _ChangedError(Exception):
    """The file is now read from its copy."""


class TextFile(Part):
    name: str
    is_text_file = True

    def __init__(
        self,
        head: Head,
        na: tuple[str, ...] | None,
        wanted: Collection[str],
        keys: Sequence[tuple[str, Any]] = (),
    ) -> None:
        """`keys` are columns with one value, from the names of the folders above the file."""
        self._head, self.name, self.separator = head, head.name, head.separator
        own = [" ".join(cell.split()) for cell in head.header]
        self._keys = {key: None if v is None else str(v) for key, v in keys if key not in own}
        self.columns = [*own, *self._keys]
        self._positions = {column: position for position, column in enumerate(own)}
        self.spelling = Spelling(True, na, head.options.decimal, None, self.separator == ";")
        self._typed = not head.is_whole_file  # whether Polars parses the numbers as it reads
        self._marks: dict[str, str | None] = {}
        forms = set(map(loose, wanted))
        self._learn_decimal([column for column in own if loose(column) in forms])
        # Looking for marks such as NA slows the parser, so it waits until some are seen.
        missing = set(self.spelling.missing_numbers) - {""}
        self._has_missing = any(not missing.isdisjoint(row) for row in head.sample)
        # Columns of words are read even if unused, as a stray quote there would swallow rows.
        self._wordy = [
            str(k)
            for k, cells in enumerate(zip(*head.sample[:200], strict=True))
            if not _NUMBERS.fullmatch("".join(cells))
        ]
        self._copy: Copy | None = None
        self._most_rows: int | None = None
        if not head.is_regular():
            self._make_copy()

    @property
    def header(self) -> Sequence[str]:
        return [*self._head.header, *self._keys]

    def _learn_decimal(self, columns: Collection[str]) -> None:
        """The columns in use may show the decimal mark for each other. The rest have no say."""
        for column in self._positions.keys() & columns - self._marks.keys():
            cells = [row[self._positions[column]].strip() for row in self._head.sample[:200]]
            self._marks[column], grouped = numbers.evidence(cells)
            self._typed &= not grouped
        marks = set(self._marks.values()) - {None}
        self.spelling = replace(
            self.spelling, usual_decimal=marks.pop() if len(marks) == 1 else None
        )

    def _make_copy(self) -> None:
        copy = self._copy = Copy(self._head)
        lines = [line for _, line in copy.totals]
        for position, (row, line) in enumerate(copy.totals):
            if row > 1 and copy.rows - row <= layout.FOOTER_WITHIN and self._is_sum(row):
                self._most_rows, lines = row, lines[:position]
                warn(
                    f"Left out {self.name} from line {line:,} on, which is the total of the rows "
                    "above."
                )
                break
        if 0 < len(lines) <= max(copy.rows // 5, 1):  # in many rows, it is a name like any other
            warn(
                f"Line {lines[0]:,} of {self.name} looks like a total, but is used as data. If it "
                "is one, remove it."
            )

    def _is_sum(self, row: int) -> bool:
        mark = self.spelling.decimal or self.spelling.usual_decimal or "."
        sums, last = [0.0] * self._head.width, []
        for frame in frames_of(self._scan().head(row + 1).drop(_SPARE)):
            values = [numbers.parse(numbers.tidy(cells.str.strip_chars()), mark) for cells in frame]
            sums = [total + float(part.sum()) for total, part in zip(sums, values, strict=True)]
            last = [part[-1] for part in values]
        return any(layout.is_sum_of(a, b - a) for a, b in zip(last, sums, strict=True) if a)

    def sample(self, names: Sequence[str]) -> Chunk:
        self._learn_decimal(names)
        rows = self._head.sample[: self._most_rows]
        own = (name for name in names if name not in self._keys)
        cells = {
            name: pl.Series([row[self._positions[name]] for row in rows], dtype=pl.String)
            for name in own
        }
        return cells | self._constants(len(rows))

    def frames(self) -> Iterator[pl.DataFrame]:
        for rows, cells in self._read((), ()):
            yield pl.DataFrame([*cells.values(), *self._constants(rows).values()])

    def chunks(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[Chunk]:
        self._learn_decimal(names)
        keys = {name: str(self._positions[name]) for name in names if name not in self._keys}
        floats = [key for name, key in keys.items() if name in numbers]
        for rows, cells in self._read(
            list(keys.values()), floats if self.spelling.plain_points else ()
        ):
            yield {name: cells[key] for name, key in keys.items()} | self._constants(rows)

    def _constants(self, rows: int) -> _Cells:
        return {
            key: pl.repeat(value, rows, dtype=pl.String, eager=True).alias(f"={key}")
            for key, value in self._keys.items()
        }

    def _read(self, used: Sequence[str], floats: Collection[str]) -> Iterator[tuple[int, _Cells]]:
        """The quickest way that works. Rows that came before a failure cannot be trusted."""
        while True:
            typed, started = self._typed and bool(floats), False
            try:
                for frame in frames_of(self._typed_query(used, floats) if typed else self._scan()):
                    yield self._checked(frame, typed)
                    started = True
                return
            except _ChangedError:
                pass
            except pl.exceptions.PolarsError as error:
                self._slow_down(typed, error)
            if started:
                raise StartAgainError(f"{self.name} turned out irregular. Pass it by its path.")

    def _slow_down(self, typed: bool, error: Exception) -> None:
        if typed and not self._has_missing:
            self._has_missing = True
        elif typed:
            self._typed = False
        elif self._copy is None:
            self._make_copy()
        else:
            raise InputError(f"Cannot read {self.name}: {str(error).splitlines()[0]}") from error

    def _scan(self, missing: list[str] | None = None, floats: Collection[str] = ()) -> pl.LazyFrame:
        head, copy = self._head, self._copy
        keys = [*map(str, range(head.width)), _SPARE]
        return pl.scan_csv(
            copy.source if copy else head.path,
            has_header=False,
            separator="," if copy else self.separator,
            skip_lines=0 if copy else head.header_lines,
            schema={key: pl.Float64 if key in floats else pl.String for key in keys},
            missing_columns="insert",
            extra_columns="ignore",
            n_rows=self._most_rows,
            raise_if_empty=False,
            glob=False,
            null_values=missing,
        )

    def _typed_query(self, used: Sequence[str], floats: Collection[str]) -> pl.LazyFrame:
        spelling = self.spelling
        missing = spelling.missing_numbers if len(floats) == len(used) else spelling.missing_texts
        query = self._scan(missing if self._has_missing else None, floats)
        return query.select(*dict.fromkeys([*used, *self._wordy]), _SPARE)

    def _checked(self, frame: pl.DataFrame, typed: bool) -> tuple[int, _Cells]:
        """The frame's rows, less the empty ones. Raises if a slower way of reading is needed."""
        cells = frame.to_dict()
        spare = cells.pop(_SPARE)
        if spare.null_count() < len(spare) and spare.str.contains(r"\S").any():
            raise pl.exceptions.ShapeError("a row has too many cells")
        texts = (column for column in cells.values() if column.dtype == pl.String)
        if not self._copy and any(
            column.str.contains("\n", literal=True).any() for column in texts
        ):
            self._make_copy()  # which checks such cells
            raise _ChangedError
        if self._copy and (self.keeps_empty_rows or not self._copy.has_empty_rows):
            return len(frame), cells
        if typed and not all(column.has_nulls() for column in cells.values()):
            return len(frame), cells
        filled = pl.all().is_not_null() if typed else pl.all().str.contains(r"\S").fill_null(False)
        kept = frame.select(pl.any_horizontal(filled)).to_series()
        if kept.all():
            return len(frame), cells
        # Only all the columns tell an empty row, and only a copy tells that from a blank line.
        if typed or self.keeps_empty_rows:
            self._has_missing = True
            raise pl.exceptions.NoDataError("a row may be empty")
        return int(kept.sum()), frame.drop(_SPARE).filter(kept).to_dict()
