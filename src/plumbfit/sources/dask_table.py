"""A table whose rows stay on Dask's workers: a Dask DataFrame, or files that they read."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.parallel import cluster
from plumbfit.errors import InputError
from plumbfit.sources.columns.cells import Cells
from plumbfit.sources.columns.kinds import Kind, Origin
from plumbfit.sources.interpreter import PlanContradictedError
from plumbfit.sources.parts import Header, Placed, Request
from plumbfit.sources.paths import Location
from plumbfit.sources.source import LocalTable, Table, pieces_of

Result = TypeVar("Result")


class _Sealed:
    """Keeps Dask from looking inside a location for tasks."""

    def __init__(self, place: Location) -> None:
        self.place = replace(place, path=place.path.resolve())


class DaskTable(Table):
    def __init__(self, data: Any, wanted: Collection[str], client: Any) -> None:
        self._frame: Any = data if hasattr(type(data), "dask") else None
        self._wanted, self._client = wanted, client
        if self._frame is not None and not hasattr(data, "columns"):
            raise InputError("A formula needs a Dask DataFrame. For a Dask array, use fit_arrays.")
        pieces = pieces_of(data if self._frame is None else data._meta)
        self._outline = LocalTable(pieces, wanted)
        self._files = [_Sealed(p) for p in pieces if isinstance(p, Location) and not p.is_spool]
        if self._frame is None and len(self._files) < len(pieces):
            raise InputError(
                "With a client, data must be a Dask DataFrame, or paths that the workers can read."
            )

    def with_columns(self, columns: Mapping[str, object]) -> "DaskTable":
        """Dask series that came beside the frame become its columns."""
        if self._frame is None or not all(hasattr(values, "dask") for values in columns.values()):
            raise InputError(
                "On Dask, weights, clusters, folds and the like must be columns of the table, or "
                "Dask series."
            )
        return DaskTable(self._frame.assign(**columns), self._wanted, self._client)

    def _partitions(self, request: Request) -> list[Any]:
        if self._frame is None:
            return self._files
        found = set(self.header.find(request).values())  # the index's levels come last
        positions = sorted(k for k in found if k < len(self._frame.columns)) or [0]
        return list(self._frame[[self._frame.columns[k] for k in positions]].to_delayed())

    @cached_property
    def header(self) -> Header:
        if self._frame is not None:
            return self._outline.header
        return cluster.fold(partial(_header, self._wanted), self._files[:1], _first, self._client)

    def sample(
        self, request: Request, work: Callable[[Origin, dict[str, Cells]], Result]
    ) -> Result:
        """A frame's types are enough, with no rows, unless there is text."""
        if self._frame is not None and self._outline.sample(request, _are_typed):
            return self._outline.sample(request, work)
        task = partial(_on_first_chunk, self._wanted, request, work)
        return cluster.fold(task, self._partitions(request)[:1], _first, self._client)

    def chunks(self, request: Request, rows_before: int = 0) -> Iterator[Placed]:
        raise cluster.not_on_a_cluster("SGD")

    def fold(
        self,
        request: Request,
        work: Callable[[Placed], Result],
        merge: Callable[[Result, Result], Result],
        rows_before: int = 0,
    ) -> Result:
        task = partial(
            _unless_contradicted, partial(_on_partition, self._wanted, request, work, merge)
        )
        total: Result | None = cluster.fold(
            task, self._partitions(request), partial(_if_both, merge), self._client
        )
        if total is None:
            raise PlanContradictedError
        return total

    def end_to_end(self, request: Request, work: Callable[[Placed], Floats]) -> Any:
        """The work's results, with one entry a row on their last axis, as a lazy array."""
        task = partial(_on_partition, self._wanted, request, work, _side_by_side)
        count = len(task(0, self._frame._meta))
        return cluster.end_to_end(cluster.on_each(task, self._partitions(request)), count)


def _first(first: Result, _second: Result) -> Result:
    return first


def _side_by_side(first: Floats, second: Floats) -> Floats:
    return np.concatenate([first, second], axis=-1)


def _are_typed(_origin: Origin, cells: dict[str, Cells]) -> bool:
    return all(column.kind not in (Kind.TEXT, None) for column in cells.values())


def _unless_contradicted(
    task: Callable[[int, object], Result], position: int, partition: object
) -> Result | None:
    """A worker would log the error as a failure, though the pass only starts again."""
    try:
        return task(position, partition)
    except PlanContradictedError:
        return None


def _if_both(
    merge: Callable[[Result, Result], Result], first: Result | None, second: Result | None
) -> Result | None:
    return None if first is None or second is None else merge(first, second)


def _opened(wanted: Collection[str], partition: object) -> LocalTable:
    pieces = [partition.place] if isinstance(partition, _Sealed) else pieces_of(partition)
    return LocalTable(list(pieces), wanted)


def _header(wanted: Collection[str], _position: int, partition: object) -> Header:
    return _opened(wanted, partition).header


def _on_first_chunk(
    wanted: Collection[str],
    request: Request,
    work: Callable[[Origin, dict[str, Cells]], Result],
    _position: int,
    partition: object,
) -> Result:
    chunk = next(_opened(wanted, partition).chunks(request)).chunk
    return work(chunk.header.origin, chunk.load())


def _on_partition(
    wanted: Collection[str],
    request: Request,
    work: Callable[[Placed], Result],
    merge: Callable[[Result, Result], Result],
    _position: int,
    partition: object,
) -> Result:
    return _opened(wanted, partition).fold(request, work, merge)
