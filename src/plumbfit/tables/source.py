"""Whatever the user passes as `data`, as a sequence of parts."""

import io
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from plumbfit.errors import InputError
from plumbfit.tables.files import Location, is_path, locate, open_file
from plumbfit.tables.options import Files
from plumbfit.tables.parts import Part, part_of


class Source:
    """`wanted` names columns that must be there; they show which row of a file is its header."""

    def __init__(self, data: Any, na: Any, wanted: Collection[str]) -> None:
        self.na, self._wanted = missing_texts(na), wanted
        self._stream: Iterator[Any] | None = None
        self._started = False
        self.every_row = False  # whether a row of empty cells counts, as it must for a result a row
        self.aliases: Mapping[str, str] = {}  # other names that the wanted columns may have
        if isinstance(data, io.IOBase):
            raise InputError("data is an open file. Pass its path, or read it into a table first.")
        listed = isinstance(data, list | tuple)
        if is_path(data) or (listed and all(map(is_path, data))):
            data = Files(data)
        self.options = data if isinstance(data, Files) else Files(None)
        self.places = locate(data.paths, data._spools) if isinstance(data, Files) else []
        self._tables: list[Part] = []
        if self.places:
            return
        if part := part_of(data, self.na):
            self._tables = [part]
        elif listed:
            self._tables = list(map(self._part, data))
        elif isinstance(data, Iterable) and not hasattr(data, "shape"):
            self._stream = iter(data)
            first = next(self._stream, None)
            if first is None:
                raise InputError(
                    "The iterator gave no tables. If it was read before, make a new one."
                )
            self._tables = [self._part(first)]
        else:
            self._part(data)

    def _part(self, table: Any) -> Part:
        if is_path(table):
            return Source(table, self.na, self._wanted).first
        row_like = isinstance(table, Mapping) and not any(
            hasattr(value, "__len__") and not isinstance(value, str) for value in table.values()
        )
        if row_like:
            raise InputError("data must be a table, not rows one by one. Pass pl.DataFrame(rows).")
        if part := part_of(table, self.na):
            return part
        raise InputError(
            "data must be a table (pandas, Polars, Arrow, Dask or a dict of columns), a path, or "
            f"a list or iterator of those, but it holds a {type(table).__name__}. For arrays, use "
            "fit_arrays."
        )

    @property
    def rereadable(self) -> bool:
        return self._stream is None

    @property
    def is_one_table(self) -> bool:
        return self.rereadable and not self.places and len(self._tables) == 1

    @property
    def first(self) -> Part:
        if not self._tables:
            self._tables = [self._open(self.places[0])]
        return self._tables[0]

    def _open(self, place: Location) -> Part:
        return open_file(place, self.options, self.na, self._wanted)

    def parts(self) -> Iterator[Part]:
        if self._stream is None:
            return self._kept_parts()
        if self._started:
            self.require_rereadable("Working out what its columns hold")
        self._started = True
        return chain(self._tables, map(self._part, self._stream))

    def _kept_parts(self) -> Iterator[Part]:
        """Each file stays open, as it remembers how it must be read."""
        yield self.first
        for position in range(1, max(len(self._tables), len(self.places))):
            if position == len(self._tables):
                self._tables.append(self._open(self.places[position]))
            yield self._tables[position]

    def require_rereadable(self, purpose: str) -> None:
        if not self.rereadable:
            raise InputError(
                f"{purpose} needs a second pass over the rows, but an iterator can be read only "
                "once. Pass a list of tables, a lazy frame or file paths."
            )


def missing_texts(na: Any) -> tuple[str, ...] | None:
    if na is None:
        return None
    return (
        tuple(map(str, na)) if isinstance(na, Iterable) and not isinstance(na, str) else (str(na),)
    )
