"""Parquet and Arrow files, with the index and the categories that pandas noted in them."""

import json
from collections.abc import Iterator
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import polars as pl

from plumbfit.errors import warn
from plumbfit.sources.columns.cells import Category, Cells
from plumbfit.sources.columns.kinds import Origin
from plumbfit.sources.containers import cells_of, coded_cells
from plumbfit.sources.lazy import LazyPart
from plumbfit.sources.memory import stored_indexes
from plumbfit.sources.parts import Chunk, Request

_SCHEMA_WITHIN = 1 << 20  # bytes from the start of an Arrow file


class ColumnarFile(LazyPart):
    def __init__(self, path: Path, origin: Origin, is_parquet: bool) -> None:
        self._path, self._is_parquet, self._orders = path, is_parquet, dict[str, list[str]]()
        scan = pl.scan_parquet if is_parquet else pl.scan_ipc
        super().__init__(scan(path, glob=False, hive_partitioning=False), origin)

    @cached_property
    def _from_pandas(self) -> dict[str, Any]:
        if self._is_parquet:
            with self._path.open("rb") as file:
                text = pl.read_parquet_metadata(file).get("pandas", "")
        else:  # Polars does not give an Arrow file's notes, which are plain JSON near its start
            with self._path.open("rb") as file:
                start = file.read(_SCHEMA_WITHIN)
            text = start[start.find(b'{"index_columns"') :].decode(errors="replace")
        try:
            notes = json.JSONDecoder().raw_decode(text)[0]
        except ValueError:
            return {}
        return notes if isinstance(notes, dict) else {}

    @cached_property
    def _categories(self) -> dict[str, Category]:
        return {
            column["field_name"]: Category.ORDERED
            if (column.get("metadata") or {}).get("ordered")
            else Category.LISTED
            for column in self._from_pandas.get("columns", ())
            if column.get("pandas_type") == "categorical" and "field_name" in column
        }

    def chunks(self, request: Request) -> Iterator[Chunk]:
        given = 0
        for chunk in super().chunks(request):
            given += chunk.span
            yield chunk
        with self._named_errors():
            if given != (rows := self._query.select(pl.len()).collect().item()):
                raise OSError(f"it gave {given:,} of its {rows:,} rows")

    def _indexes(self, columns: list[str]) -> list[str]:
        return stored_indexes(columns, self._from_pandas)

    def _column(self, name: str, values: pl.Series) -> Cells:
        cells, category = cells_of(name, values), self._categories.get(values.name)
        if category is None:
            return cells
        cells = cells.coded
        assert cells.codes is not None
        order = self._order(values.name, category) if values.dtype == pl.Categorical else []
        if not order:  # Parquet keeps the order of text categories alone
            return Cells(cells.values, cells.codes, Category.UNLISTED)
        levels = pl.Enum(list(dict.fromkeys([*order, *cells.values])))
        ranks = pl.Series(cells.values).cast(levels).to_physical().cast(pl.Int32).to_numpy()
        return coded_cells(name, cells.by_row(ranks, -1), Cells(levels.categories), category)

    def _order(self, column: str, category: Category) -> list[str]:
        """The file's dictionary for a column, which Polars does not give."""
        if column not in self._orders:
            self._orders[column] = self._dictionary(column) if find_spec("pyarrow") else []
            if category is Category.ORDERED and not find_spec("pyarrow"):
                warn(
                    f"The levels of {column!r} are sorted, as reading their own order from "
                    f"{self.header.origin.name} needs pyarrow. Install it to keep that order."
                )
        return self._orders[column]

    def _dictionary(self, column: str) -> list[str]:
        from pyarrow import ipc, parquet

        with self._path.open("rb") as file:
            if self._is_parquet:
                batches = parquet.ParquetFile(file).iter_batches(1, columns=[column])
            else:
                reader = ipc.open_file(file)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            first = next(batches, None)
            return [] if first is None else list(first[column].dictionary.to_pylist())
