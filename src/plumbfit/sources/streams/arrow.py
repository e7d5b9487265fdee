"""Arrow streams and datasets, DuckDB's relations among them."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from plumbfit.errors import InputError, PlumbfitError
from plumbfit.sources.columns.kinds import Origin
from plumbfit.sources.containers import decimals_of
from plumbfit.sources.parts import gathered, rows_for
from plumbfit.sources.streams.spool import BatchedPart, Columns, SpooledPart


def stream_batches(stream: object) -> Iterator[Columns]:
    rows = 0
    with _named_errors(f"the {type(stream).__name__} as a table"):
        for batch in arrow_batches(stream):
            rows += batch.rows
            yield batch
    if not rows and isinstance(stream, Iterator):
        raise InputError("The stream gave no rows. If it was read before, make a new one.")


def stream_file(path: Path, origin: Origin) -> SpooledPart:
    def batches() -> Iterator[Columns]:
        with _named_errors(str(origin.name)), path.open("rb") as file:
            if find_spec("pyarrow"):
                from pyarrow import ipc

                yield from arrow_batches(ipc.open_stream(file))
            else:
                yield _of_frame(pl.read_ipc_stream(file))

    return SpooledPart(batches(), origin)


def arrow_batches(stream: Any) -> Iterator[Columns]:
    """One or more. Polars takes a stream only whole, and forgets the order of its categories."""
    if not find_spec("pyarrow"):
        yield _of_frame(pl.DataFrame(stream))
        return
    import pyarrow

    with pyarrow.RecordBatchReader.from_stream(stream) as reader:
        yield from _even(reader, reader.schema)


def _of_frame(frame: pl.DataFrame) -> Columns:
    return Columns(frame.columns, frame.get_columns(), len(frame))


def _even(batches: Iterable[Any], schema: Any) -> Iterator[Columns]:
    """Short batches are joined, and long ones are cut."""
    import pyarrow

    enough = rows_for(len(schema)) // 4
    cut = (batch.slice(at, enough) for batch in batches for at in range(0, len(batch), enough))
    for joined in gathered(cut, enough):
        # A copy, as a slice would carry the whole of its parent into a spool.
        columns = zip(*(batch.columns for batch in joined), strict=True)
        values = [pyarrow.concat_arrays(list(pieces)) for pieces in columns]
        values = values or [pyarrow.nulls(0, field.type) for field in schema]
        values = list(map(_usable, schema, values))
        yield Columns(schema.names, values, sum(map(len, joined)), schema.pandas_metadata)


def _usable(field: Any, values: Any) -> Any:
    """Types that databases give, as the other drivers would give them."""
    notes, stored = field.metadata or {}, getattr(values, "storage", values)
    declared = notes.get(b"POSTGRESQL:type") or notes.get(b"ADBC:postgresql:typname")
    if declared == b"numeric":  # as text, which could pass for codes
        return decimals_of(pl.Series(stored))
    if declared == b"money":  # in its smallest unit, whose size only the server's locale knows
        raise InputError(f"Column {field.name!r} has the type money. Cast it to numeric.")
    if declared == b"uuid" or str(field.type) == "extension<arrow.uuid>":
        digits = pl.Series(stored).bin.encode("hex")
        return digits.str.replace("(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")
    if str(field.type) != "month_day_nano_interval":
        return values
    spans = np.frombuffer(values.buffers()[1] or b"", "i4,i4,i8", len(values))
    days = spans["f0"] * np.int64(30) + spans["f1"]  # a month, as SQL compares intervals
    microseconds = pl.Series(days * 86_400_000_000 + spans["f2"] // 1000)
    return microseconds.set(pl.Series(values.is_null()), None).cast(pl.Duration("us"))


class DatasetPart(BatchedPart):
    """pyarrow gives a dataset's rows in one order each time, so they need no copy."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        super().__init__(Columns(dataset.schema.names, [], 0, dataset.schema.pandas_metadata))

    def _batches(self, positions: Collection[int]) -> Iterator[tuple[int, dict[int, Any]]]:
        positions = list(positions) or [0]
        names = [self.header.columns[k] for k in positions]
        with _named_errors("the dataset"):
            scanner = self._dataset.scanner(columns=names, batch_readahead=2, fragment_readahead=1)
            for batch in _even(scanner.to_batches(), scanner.projected_schema):
                yield batch.rows, dict(zip(positions, batch.values, strict=True))


@contextmanager
def _named_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (PlumbfitError, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # of any library behind a stream
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot read {name}: {cause}.") from error
