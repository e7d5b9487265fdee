"""Tasks on the partitions of a Dask collection. Scheduling and retries are Dask's."""

import copy
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeVar

import dask.array
import numpy as np
from dask.delayed import delayed

from plumbfit.core.moments import BadValueError
from plumbfit.errors import InputError

Result = TypeVar("Result")

_FAN_IN = 8


def on_each(task: Callable[[int, Any], Any], partitions: Sequence[Any]) -> list[Any]:
    """A delayed task(position, partition) for each. The task is sent once, as one node."""
    shared = delayed(_Opaque(task), traverse=False)
    return [delayed(_call)(shared, position, part) for position, part in enumerate(partitions)]


def fold(
    task: Callable[[int, Any], Result],
    partitions: Sequence[Any],
    merge: Callable[[Result, Result], Result],
    client: Any,
) -> Result:
    """Results merge in a tree, in order, on the workers. Only the total comes back."""
    level = on_each(task, partitions)
    while len(level) > 1:
        level = [
            delayed(partial(_merged, merge))(*level[i : i + _FAN_IN])
            for i in range(0, len(level), _FAN_IN)
        ]
    total: Result = level[0].compute(scheduler=client)
    return total


def end_to_end(results: list[Any], count: int, lengths: Sequence[float] | None = None) -> Any:
    """Delayed arrays of count × rows, as one lazy array."""
    shapes = [(count, length) for length in lengths or [np.nan] * len(results)]
    arrays = [
        dask.array.from_delayed(result, shape, float)
        for result, shape in zip(results, shapes, strict=True)
    ]
    return dask.array.concatenate(arrays, axis=1, allow_unknown_chunksizes=True)


def not_on_a_cluster(what: str) -> InputError:
    return InputError(
        f"{what} would bring the rows to this process. Compute the data first, or choose another "
        "method."
    )


class _Opaque:
    """Keeps Dask from looking inside a task for other tasks."""

    def __init__(self, task: Callable[[int, Any], Any]) -> None:
        self.task = task


def _call(shared: _Opaque, position: int, partition: Any) -> Any:
    try:
        return shared.task(position, partition)
    except InputError as error:
        if type(error) not in (InputError, BadValueError):
            raise
        # Rows are counted within the partition.
        raise type(error)(f"In partition {position}: {error}") from None


def _merged(merge: Callable[[Result, Result], Result], *results: Result) -> Result:
    # Some merges reuse their inputs' memory, and Dask may need the inputs again after a failure.
    return reduce(merge, copy.deepcopy(results))
