"""A file of cells as a part of a table. Every size, encoding and compression takes this path."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator
from contextlib import closing
from functools import partial

import numpy as np
import polars as pl

from plumbfit.arrays import Flags, Integers
from plumbfit.core.parallel.threads import ahead
from plumbfit.errors import InputError
from plumbfit.sources.columns.cells import Cells, Form
from plumbfit.sources.columns.kinds import Origin
from plumbfit.sources.options import Files, Mark
from plumbfit.sources.parts import Chunk, Header, Part, Request, Total, even_runs
from plumbfit.sources.text.blocks import Block, blocks_of
from plumbfit.sources.text.head import read_head
from plumbfit.sources.text.parsing import form_of, read_cells, read_texts
from plumbfit.sources.text.rows import Rows, rows_of, second_table
from plumbfit.sources.text.stream import Stream
from plumbfit.sources.text.totals import Totals, find_totals, may_have_totals

BLOCK_BYTES = 1 << 23

_HEAD_BYTES = 1 << 18
_PADDED = re.compile(r"0\d")
_DECIMAL_COMMA = re.compile(r"\d,(\d\d?|\d{4,})\b|\.\d{3}[.,]\d")


class TextFile(Part):
    def __init__(
        self, stream: Stream, options: Files, wanted: Collection[str], is_sheet: bool = False
    ) -> None:
        self._stream, self._name, self._is_sheet = stream, stream.name, is_sheet
        with closing(stream.pieces(_HEAD_BYTES)) as pieces:
            text = next(pieces, b"").decode(errors="ignore")  # it may end within a letter
        self._head = head = read_head(text, stream.name, options, wanted)
        self.header = Header(
            [" ".join(name.split()) for name in head.names],
            Origin(stream.name, head.separator == ";", options.decimal, options.day_first),
            separator=None if is_sheet else head.separator,
            as_written=head.names,
        )

    def sample(self, request: Request) -> dict[str, Cells]:
        return {name: self._sampled(k) for name, k in self.header.find(request).items()}

    def _sampled(self, position: int) -> Cells:
        column = self._head.column(position)
        if (form := self._form(position)) and column and not any(map(_PADDED.match, column)):
            return Cells(pl.Series([1]), written=True, parsed=form)  # enough for a guess
        cells = [row[position] for row in self._head.sample]
        return Cells(pl.Series(cells, dtype=pl.String), written=True)

    def _form(self, position: int) -> Form | None:
        return form_of(self._head.column(position), self.header.origin.decimal)

    def _forms(self, request: Request) -> dict[int, Form | None]:
        """A column is parsed as it is read only where the head bears out the plan's mark."""
        forms: dict[int, Form | None] = {}
        for name, position in self.header.find(request).items():
            mark = request.plain_mark and request.plain_mark(self.header.origin, name)
            form = self._form(position) if mark else None
            agrees = form == "whole" or mark == ("." if form == "three places" else form)
            forms[position] = form if agrees and forms.get(position, form) else None
        if "," in forms.values():  # one parser has one mark
            return {k: form if form in (",", "whole") else None for k, form in forms.items()}
        return forms

    def _all_rows(self, skipped: int) -> Iterator[Rows]:
        head, pieces = self._head, ahead(self._stream.pieces(BLOCK_BYTES))
        for block in blocks_of(pieces, head.separator, skipped, self._name):
            yield rows_of(block, head, self._name, self._is_sheet)

    def chunks(self, request: Request) -> Iterator[Chunk]:
        found, forms, seen = self.header.find(request), self._forms(request), 0
        notes, skipped, totals = list[str](), self._head.lines, None
        if further := self._head.further_rows(request.na):
            first, skipped = further[0].line, further[-1].line
            lines = f"line {first}" if first == skipped else f"lines {first} to {skipped}"
            notes.append(f"Took {lines} of {self._name}, with no numbers, as part of the header.")
        for rows in self._all_rows(skipped):
            if totals is None and self._may_have_totals(rows):
                totals = self._totals(skipped)
                notes += totals.notes(self._name)
            block, count = rows.block, int(rows.data.sum())
            others = self._set_totals_aside(totals, rows, seen) if totals else {}
            notes, seen = notes + rows.notes, seen + count
            for run in even_runs(len(block), request.most_rows):
                placed, data = np.zeros((2, len(block)), bool)
                placed[run], data[run] = rows.placed[run], rows.data[run]
                places = np.flatnonzero(placed)
                yield Chunk(
                    self.header,
                    len(places),
                    partial(self._load, block, data, found, forms, request.na),
                    None if data[places].all() else np.flatnonzero(data[places]),
                    partial(self._stored, block, placed),
                    tuple(notes),
                    [
                        Total(int(np.searchsorted(places, row)), *labelled)
                        for row, labelled in others.items()
                        if data[row]
                    ],
                    partial(self._diagnose, rows, places),
                )
                notes = []

    def _load(
        self,
        block: Block,
        data: Flags,
        found: dict[str, int],
        forms: dict[int, Form | None],
        na: tuple[str, ...] | None,
    ) -> dict[str, Cells]:
        self._refuse_split_numbers(block, data)
        columns = read_cells(block, data, self._head.width, forms, na)
        for cells in columns.values():
            self._require_rows(len(cells), data)
        return {name: columns[k] for name, k in found.items()}

    def _stored(self, block: Block, rows: Flags) -> pl.DataFrame:
        frame = read_texts(block, rows, self._head.width, range(self._head.width))
        self._require_rows(len(frame), rows)
        return frame

    def _require_rows(self, parsed: int, rows: Flags) -> None:
        if parsed != np.count_nonzero(rows):
            raise InputError(
                f"Cannot tell where the rows of {self._name} end: {parsed:,} were parsed where "
                f"{np.count_nonzero(rows):,} were counted. Save it again as plain CSV."
            )

    def _diagnose(self, rows: Rows, places: Integers, row: int) -> str | None:
        return second_table(rows, self._head, self._name, int(places[row]))

    def _refuse_split_numbers(self, block: Block, data: Flags) -> None:
        """Unquoted decimal commas push a row's last digits past the columns that have names."""
        names = self.header.columns
        named = max((k + 1 for k, name in enumerate(names) if name), default=len(names))
        if named == len(names) or self.header.separator != ",":
            return
        if "." in map(self._form, range(named)):
            return
        cells = read_texts(block, data, len(names), [named]).to_series()
        if len(split := cells.str.contains(r"^\d+$").arg_true()):
            line = block.line(int(np.flatnonzero(data)[split[0]]))
            raise InputError(
                f"Line {line:,} of {self._name} has {cells[split[0]]!r} under no name, as if a "
                "decimal comma had split a number in two. Put quotes around such numbers or, if "
                "that column is meant, give it a name."
            )

    # Totals

    def _may_have_totals(self, rows: Rows) -> bool:
        block = rows.block
        last = np.flatnonzero(rows.data)[-5:].tolist() if block.is_last else []
        return may_have_totals(block, last)

    def _totals(self, skipped: int) -> Totals:
        """By a pass of its own, as a total may be of any column and of all the rows above."""
        frames = ((self._stored(r.block, r.data), r.block.is_last) for r in self._all_rows(skipped))
        return find_totals(frames, list(map(self._likely_mark, range(self._head.width))))

    def _likely_mark(self, position: int) -> Mark | None:
        head, origin = self._head, self.header.origin
        if not any(re.match(r"\W*\d", cell) for cell in head.column(position)):
            return None
        shown = any(map(_DECIMAL_COMMA.search, head.column(position)))
        pointed = self._form(position) == "."
        return origin.decimal or ("," if shown or (origin.semicolons and not pointed) else ".")

    def _set_totals_aside(
        self, totals: Totals, rows: Rows, seen: int
    ) -> dict[int, tuple[str, str]]:
        """Sums are no data. Returns the column and the label of each other labelled row."""
        places = np.flatnonzero(rows.data)
        span = seen, seen + len(places)
        first, last = (bisect_left(totals.sums, end) for end in span)
        if sums := [int(places[row - seen]) for row in totals.sums[first:last]]:
            rows.data[sums] = False
            if rows.block.is_last:  # a closing total has no place among the results either
                rows.placed[np.flatnonzero(rows.data).max(initial=-1) + 1 :] = False
        first, last = (bisect_left(totals.others, (end,)) for end in span)
        return {
            int(places[row - seen]): (self.header.columns[column], label)
            for row, column, label in totals.others[first:last]
        }
