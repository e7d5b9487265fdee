"""A table whose rows stay on Dask's workers: a Dask DataFrame, or files that they read."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

from plumbfit.arrays import Floats
from plumbfit.core import cluster
from plumbfit.errors import InputError
from plumbfit.tables.batch import Batch, Kind, Need
from plumbfit.tables.files import Location
from plumbfit.tables.options import Files
from plumbfit.tables.parts import Chunk, Part
from plumbfit.tables.reader import Reader
from plumbfit.tables.source import Source

Result = TypeVar("Result")


class _Outline(Part):
    """What a part is called and has, without its rows."""

    def __init__(self, part: Part) -> None:
        self.name, self.columns, self.spelling = part.name, part.columns, part.spelling

    def chunks(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[Chunk]:
        raise cluster.not_on_a_cluster("Reading")


@dataclass(frozen=True)
class _Opener:
    """Opens one partition, on a worker."""

    options: Files
    na: tuple[str, ...] | None
    wanted: Collection[str]

    def __call__(self, partition: Any) -> Source:
        is_file = isinstance(partition, tuple)
        data = replace(self.options, paths=[Location(*partition)]) if is_file else partition
        return Source(data, self.na, self.wanted)

    def outline(self, _position: int, partition: Any) -> _Outline:
        return _Outline(self(partition).first)


class ClusterSource(Source):
    def __init__(self, data: Any, na: Any, wanted: Collection[str], client: Any) -> None:
        self.frame: Any = data if hasattr(type(data), "dask") else None
        self.client = client
        if self.frame is not None and not hasattr(data, "columns"):
            raise InputError("A formula needs a Dask DataFrame. For a Dask array, use fit_arrays.")
        super().__init__(data if self.frame is None else data._meta, na, wanted)
        if self.frame is None and not (
            self.places and not any(place.spool for place in self.places)
        ):
            raise InputError(
                "With a client, data must be a Dask DataFrame, or paths that the workers can read."
            )
        self.opener = _Opener(replace(self.options, paths=None), self.na, wanted)

    def partitions(self, names: Collection[str] = ()) -> list[Any]:
        if self.frame is None:
            return [(place.path.resolve(), place.name, place.keys) for place in self.places]
        used = [column for column in self.frame.columns if str(column) in names]
        return list(self.frame[used or list(self.frame.columns[:1])].to_delayed())

    @cached_property
    def first(self) -> Part:
        if self.frame is not None:
            return super().first
        return cluster.fold(
            self.opener.outline, self.partitions()[:1], lambda first, _: first, self.client
        )


class ClusterReader(Reader):
    """Sends a plain reader, with what it knows of the columns so far, to each partition."""

    source: ClusterSource

    @classmethod
    def sorted(
        cls,
        source: Any,
        needs: Mapping[str, Need],
        kinds: Mapping[str, Kind],
        extras: dict[str, Any],
        order: str | None,
    ) -> Self:
        """Dask series that came beside the frame become its columns, and Dask does the sorting."""
        if extras or order:
            if source.frame is None or not all(
                hasattr(values, "dask") for values in extras.values()
            ):
                raise InputError(
                    "On a cluster, weights and clusters must be columns, and order needs a Dask "
                    "DataFrame. Files are taken in the order of their names."
                )
            frame = source.frame.assign(**extras)
            source = ClusterSource(
                frame.sort_values(order) if order else frame, source.na, (), source.client
            )
        return cls(source, needs, kinds)

    def _on_workers(self, action: Callable[[Reader], Result]) -> Callable[[int, Any], Result]:
        return partial(_on_partition, self.detached(), self.source.opener, action)

    def _fold(
        self,
        action: Callable[[Reader], Result],
        merge: Callable[[Result, Result], Result],
        most: int | None = None,
    ) -> Result:
        partitions = self.source.partitions(self.needs)[:most]
        return cluster.fold(self._on_workers(action), partitions, merge, self.source.client)

    def first_look(self) -> dict[str, Kind | Counter[str]]:
        if self.source.frame is not None:
            looks = super().first_look()  # at the types alone, with no rows
            if all(isinstance(look, Kind) for look in looks.values()):
                return looks
        return self._fold(Reader.first_look, dict.__or__, 1)

    def full_census(self, name: str) -> Counter[str]:
        return self._fold(partial(Reader.full_census, name=name), Counter.__add__)

    def fold_once(
        self, task: Callable[[Batch], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return self._fold(partial(Reader.fold_once, task=task, merge=merge), merge)

    def map(self, task: Callable[[Batch], Floats]) -> Any:
        work = self._on_workers(partial(Reader.map, task=task))
        count = len(work(0, self.source.frame._meta))
        return cluster.end_to_end(cluster.on_each(work, self.source.partitions(self.needs)), count)

    def __iter__(self) -> Iterator[Batch]:
        raise cluster.not_on_a_cluster("SGD")


def _on_partition(
    reader: Reader,
    opener: _Opener,
    action: Callable[[Reader], Result],
    _position: int,
    partition: Any,
) -> Result:
    return action(reader.detached(opener(partition)))
