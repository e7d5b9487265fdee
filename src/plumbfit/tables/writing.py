"""Write a stream of frames as CSV, TSV or Parquet."""

import csv
import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import polars as pl

from plumbfit.errors import InputError
from plumbfit.tables.numbers import looks_numeric
from plumbfit.tables.parts import Part

_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")


def write_frames(
    frames: Iterator[pl.DataFrame],
    header: list[str],
    like: Part,
    output: IO[bytes],
    name: Path | None,
) -> None:
    """`name`'s suffix chooses the format. Text has the separator and decimal mark of `like`."""
    suffix = name.suffix.lower() if name else ""
    if suffix in (".xlsx", ".xls", ".ods", ".gz", ".json", ".arrow", ".ipc", ".feather"):
        raise InputError(f"Cannot write {suffix} files. Name the output .csv, .tsv or .parquet.")
    try:
        if suffix in (".parquet", ".pq"):
            _write_parquet(frames, header, output)
        else:
            _write_text(frames, header, like, output, "\t" if suffix == ".tsv" else like.separator)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"Cannot write these columns: {str(error).splitlines()[0]}. Try a .parquet output."
        ) from error


def _write_text(
    frames: Iterator[pl.DataFrame], header: list[str], like: Part, output: IO[bytes], separator: str
) -> None:
    # A cell that was already in a text file goes back as it came. Any other was safely text, and
    # must not turn into a formula when a spreadsheet opens this file.
    guarded = (lambda cells: cells) if like.is_text_file else _as_text
    line = io.StringIO()
    csv.writer(line, delimiter=separator, lineterminator="\n").writerow(guarded(pl.Series(header)))
    output.write(line.getvalue().encode())
    comma = separator != "," and (like.spelling.decimal or like.spelling.usual_decimal) == ","
    for frame in frames:
        text = io.BytesIO()
        texts = [
            guarded(cells.cast(pl.String))
            for cells in frame
            if cells.dtype in (pl.String, pl.Categorical, pl.Enum)
        ]
        frame.with_columns(texts).write_csv(
            text, include_header=False, separator=separator, decimal_comma=comma
        )
        output.write(text.getbuffer())


def _as_text(cells: pl.Series) -> pl.Series:
    risky = cells.str.head(1).is_in(_FORMULA_START).fill_null(False)
    return cells.zip_with(~risky | looks_numeric(cells), "'" + cells) if risky.any() else cells


def _write_parquet(frames: Iterator[pl.DataFrame], header: list[str], output: IO[bytes]) -> None:
    with tempfile.TemporaryDirectory() as folder:  # Polars streams from files, not from an iterator
        pieces: list[Path] = []
        for frame in frames:
            pieces.append(Path(folder, f"{len(pieces)}.arrow"))
            frame.rename(dict(zip(frame.columns, header, strict=True))).write_ipc(pieces[-1])
        pl.concat(map(pl.scan_ipc, pieces), how="vertical_relaxed").sink_parquet(
            Path(folder, "whole")
        )
        with Path(folder, "whole").open("rb") as whole:
            output.writelines(iter(lambda: whole.read(1 << 20), b""))
