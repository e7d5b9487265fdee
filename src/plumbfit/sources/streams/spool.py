"""Batches of columns as a part of a table, kept so that every pass sees the same rows."""

import pickle
import tempfile
import threading
import weakref
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from plumbfit.errors import InputError
from plumbfit.sources.columns.cells import Cells
from plumbfit.sources.columns.kinds import Origin
from plumbfit.sources.containers import cells_of
from plumbfit.sources.forks import require_working_polars
from plumbfit.sources.memory import stored_indexes
from plumbfit.sources.parts import SAMPLE_ROWS, Chunk, Header, Part, Request, even_runs

_IN_MEMORY = 1 << 24  # bytes of a spool, past which it moves to a file


class Columns(NamedTuple):
    """Some rows. Later ones may have more names, after these."""

    names: Sequence[str]
    values: Sequence[Any]  # Polars series or Arrow arrays
    rows: int
    from_pandas: dict[str, Any] | None = None  # what pandas notes in Arrow


class BatchedPart(Part):
    def __init__(self, outline: Columns, origin: Origin | None = None) -> None:
        names, self._from_pandas = list(outline.names), outline.from_pandas
        self.header = Header(names, origin or Origin(), stored_indexes(names, self._from_pandas))

    @abstractmethod
    def _batches(self, positions: Collection[int]) -> Iterator[tuple[int, dict[int, Any]]]:
        """One or more, each as its number of rows and its columns at these positions."""

    def chunks(self, request: Request) -> Iterator[Chunk]:
        found, listed = self.header.find(request), bool(self._from_pandas)
        positions = range(len(self.header.columns)) if request.stored else set(found.values())
        for rows, columns in self._batches(positions):
            cells = {name: cells_of(name, columns[k], listed) for name, k in found.items()}
            for run in even_runs(rows, request.most_rows):
                taken = {name: column[run] for name, column in cells.items()}
                stored = partial(_frame, columns, run)
                yield Chunk(self.header, run.stop - run.start, taken.copy, stored=stored)

    def sample(self, request: Request) -> dict[str, Cells]:
        first = next(self.chunks(request)).load()
        return {name: cells[:SAMPLE_ROWS] for name, cells in first.items()}


def _is_text(values: object) -> bool:
    return isinstance(values, pl.Series) and values.dtype == pl.String


def _as_text(values: pl.Series) -> pl.Series:
    if values.dtype.is_temporal():  # which are read alike either way
        return values
    texts = (values.fill_nan(None) if values.dtype.is_float() else values).cast(pl.String)
    return texts.str.to_titlecase() if values.dtype == pl.Boolean else texts


def _frame(columns: dict[int, Any], run: slice) -> pl.DataFrame:
    return pl.DataFrame({str(k): pl.Series(values[run]) for k, values in columns.items()})


class SpooledPart(BatchedPart):
    """It takes all the batches at once, on the caller's thread, which a connection may require.

    Its file has no name, so nothing is left of it however the process ends.
    """

    is_copy = True

    def __init__(self, batches: Iterable[Columns], origin: Origin | None = None) -> None:
        require_working_polars()
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock, self._starts = threading.Lock(), list[tuple[int, list[int]]]()
        last, self._with_text = Columns([], [], 0), set[int]()
        for last in batches:
            self._starts.append((last.rows, list(map(self._keep, last.values))))
            self._with_text |= {k for k, values in enumerate(last.values) if _is_text(values)}
        super().__init__(last, origin)

    def _keep(self, values: object) -> int:
        start = self._file.tell()
        try:
            pickle.dump(values, self._file, pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            raise InputError(
                f"Cannot keep the rows in {tempfile.gettempdir()}: {error.strerror}. Select fewer "
                "columns, or set TMPDIR to a folder with more room."
            ) from error
        return start

    def _fetch(self, starts: list[int], position: int) -> object:
        with self._lock:
            self._file.seek(starts[position])
            values = pickle.load(self._file)
        # Values among text are text, as in a list, wherever the batches happen to end.
        return _as_text(values) if position in self._with_text else values

    def _batches(self, positions: Collection[int]) -> Iterator[tuple[int, dict[int, Any]]]:
        for rows, starts in self._starts or [(0, [])]:
            absent = pl.Series().extend_constant(None, rows)
            yield (
                rows,
                {k: self._fetch(starts, k) if k < len(starts) else absent for k in positions},
            )
