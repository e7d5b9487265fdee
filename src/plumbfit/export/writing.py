"""Write frames, one after another, as CSV, TSV or Parquet."""

import csv
import io
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import polars as pl

from plumbfit.errors import InputError
from plumbfit.sources.columns.numbers import looks_numeric
from plumbfit.sources.paths import DATA_SUFFIXES, PARQUET

_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")
_WITH_TABS = ".tsv", ".tab"
_UNWRITTEN = {*DATA_SUFFIXES, ".gz", ".json"} - {*PARQUET, *_WITH_TABS, ".csv"}


@dataclass(frozen=True)
class TableFormat:
    """`name`'s suffix chooses the format. `separator` is that of the text that came in, if any."""

    header: Sequence[str]
    name: Path | None = None
    separator: str | None = None

    def __post_init__(self) -> None:
        if self._suffix in _UNWRITTEN:
            raise InputError(
                f"Cannot write {self._suffix} files. Name the output .csv, .tsv or .parquet."
            )

    @property
    def _suffix(self) -> str:
        return self.name.suffix.lower() if self.name else ""

    @property
    def _separator(self) -> str:
        return "\t" if self._suffix in _WITH_TABS else self.separator or ","

    def piece(
        self, frame: pl.DataFrame, was_text: bool = False, decimal_comma: bool = False
    ) -> bytes:
        """Some rows, for `write`. Any thread may make them."""
        piece = io.BytesIO()
        with _named_errors():
            if self._suffix in PARQUET:
                names = dict(zip(frame.columns, _distinct(self.header), strict=True))
                frame.rename(names).write_ipc(piece)
                return piece.getvalue()
            # A cell that was already in a text file goes back as it came. Any other was safely
            # text, and must not turn into a formula when a spreadsheet opens this file.
            texts = (c for c in frame if c.dtype in (pl.String, pl.Categorical, pl.Enum))
            frame = frame if was_text else frame.with_columns(map(_guarded, texts))
            comma = decimal_comma and self._separator != ","
            frame.write_csv(
                piece, include_header=False, separator=self._separator, decimal_comma=comma
            )
        return piece.getvalue()

    @contextmanager
    def writing(self, output: IO[bytes]) -> Iterator["Writer"]:
        """`output` must be seekable."""
        if self._suffix not in PARQUET:
            header, line = pl.Series(self.header), io.StringIO()
            writer = csv.writer(line, delimiter=self._separator, lineterminator="\n")
            writer.writerow(header if self.separator else _guarded(header))
            yield _TextWriter(output, line.getvalue().encode())
            return
        # Polars streams from files alone, and on Windows may still have them mapped at the end.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            yield (pieces := _PieceWriter(Path(folder)))
            with _named_errors():
                whole = pl.concat(map(pl.scan_ipc, pieces.paths), how="vertical_relaxed")
                whole.sink_parquet(Path(folder, "whole"))
            with Path(folder, "whole").open("rb") as file:
                shutil.copyfileobj(file, output)


@dataclass
class _TextWriter:
    output: IO[bytes]
    header: bytes

    def start(self) -> None:
        self.output.seek(0)
        self.output.truncate()
        self.output.write(self.header)

    def write(self, piece: bytes) -> None:
        self.output.write(piece)


class _PieceWriter:
    def __init__(self, folder: Path) -> None:
        self._folder, self.paths = folder, list[Path]()

    def start(self) -> None:
        self.paths = []

    def write(self, piece: bytes) -> None:
        self.paths.append(self._folder / f"{len(self.paths)}.arrow")
        self.paths[-1].write_bytes(piece)


Writer = _TextWriter | _PieceWriter
"""`start` comes first, and discards whatever was written before."""


def write_table(table: pl.DataFrame, output: IO[bytes], name: Path | None = None) -> None:
    """As CSV, or as the suffix of the output's `name` says."""
    form = TableFormat(table.columns, name)
    with form.writing(output) as writer:
        writer.start()
        for rows in table.iter_slices():
            writer.write(form.piece(rows))


@contextmanager
def _named_errors() -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"Cannot write these columns: {cause}. Try a .parquet output.") from error


def _distinct(names: Sequence[str]) -> list[str]:
    """Parquet's names must differ, where a text file's need not."""
    distinct: dict[str, None] = {}
    for name in names:
        while name in distinct:
            name += "_"
        distinct[name] = None
    return list(distinct)


def _guarded(cells: pl.Series) -> pl.Series:
    cells = cells.cast(pl.String)
    risky = cells.str.head(1).is_in(_FORMULA_START).fill_null(False)
    return cells.zip_with(~risky | looks_numeric(cells), "'" + cells) if risky.any() else cells
