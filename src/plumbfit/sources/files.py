"""One file, of any format, as a part of a table."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from plumbfit.errors import InputError
from plumbfit.sources import paths
from plumbfit.sources.columnar import ColumnarFile
from plumbfit.sources.columns.cells import Cells
from plumbfit.sources.columns.kinds import Origin
from plumbfit.sources.forks import require_working_polars
from plumbfit.sources.names import loose
from plumbfit.sources.parts import Chunk, Part, Request
from plumbfit.sources.text.file import TextFile
from plumbfit.sources.text.stream import Stream

_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')
_OTHER_FORMATS = {
    b"SQLite format 3": "an SQLite database. Use plumbfit.Query, or --query and --database",
    b"<stata_dta>": "a Stata file, which must be on disk with a name that ends in .dta",
    b"$FL2@(#)": "an SPSS file, which must be on disk with a name that ends in .sav",
    b"BZh91AY": "compressed with bzip2. Unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it, or use gzip",
    b"[{": "a JSON array. Put one object on each line, with no brackets around them",
    b"%PDF": "a PDF document. Save its table as CSV",
}


def open_file(place: paths.Location, wanted: Collection[str]) -> Part:
    """`wanted` names columns that must be there, which show the sheet and the header."""
    require_working_polars()
    keys = {loose(key) for key, _ in place.keys}
    part = _by_format(place, [name for name in wanted if loose(name) not in keys])
    added = {key: value for key, value in place.keys if key not in part.header.columns}
    return _WithKeys(part, added) if added else part


def _by_format(place: paths.Location, wanted: Collection[str]) -> Part:
    """It is told by the first bytes, or else by the suffix, so that damage is reported."""
    try:
        with place.path.open("rb") as file:
            start = file.read(16)
    except OSError as error:
        raise InputError(f"Cannot read {place.name}: {error.strerror}.") from error
    suffix, options = place.path.suffix.lower(), place.options
    origin = Origin(place.name, decimal=options.decimal, day_first=options.day_first)
    if suffix in paths.LABELLED:
        from plumbfit.sources.labelled import LabelledFile

        return LabelledFile(place.path, origin)
    if start.startswith(b"\xff\xff\xff\xff") or suffix in paths.ARROW_STREAM:
        from plumbfit.sources.streams.arrow import stream_file

        return stream_file(place.path, origin)
    if _JSON_OBJECT.match(start) or place.path.name.lower().endswith(paths.JSON_LINES):
        from plumbfit.sources.streams.json_lines import json_lines_part

        return json_lines_part(Stream(place.path, place.name, options.encoding), origin)
    is_parquet = start.startswith(b"PAR1\x15") or suffix in paths.PARQUET
    if is_parquet or start.startswith(b"ARROW1") or suffix in paths.ARROW:
        return ColumnarFile(place.path, origin, is_parquet)
    for sign, problem in _OTHER_FORMATS.items():
        if start.startswith(sign):
            raise InputError(f"{place.name} is {problem}.")
    if suffix == ".zip":
        raise InputError(f"{place.name} is a zip archive. Unpack it, or use gzip.")
    if not (start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) or suffix in paths.WORKBOOK):
        return TextFile(Stream(place.path, place.name, options.encoding), options, wanted)
    from plumbfit.sources.text.workbook import sheet_as_text

    sheet = sheet_as_text(place.path, place.name, options.sheet, wanted)
    decimal = "." if sheet.has_typed_numbers_only else options.decimal
    options = replace(options, separator=",", decimal=decimal)
    return TextFile(Stream(sheet.text, place.name, "utf-8"), options, wanted, is_sheet=True)


class _WithKeys(Part):
    """A file, and a column for each folder above it that is named key=value."""

    def __init__(self, part: Part, keys: Mapping[str, str | None]) -> None:
        self._part, self._values = part, list(keys.values())
        own = part.header
        self.header = own._replace(
            columns=[*own.columns, *keys],
            as_written=[*(own.as_written or own.columns), *keys],
        )

    def _split(self, request: Request) -> tuple[Request, dict[str, str | None]]:
        own = len(self._part.header.columns)
        found = self.header.find(request)
        keys = {name: self._values[k - own] for name, k in found.items() if k >= own}
        return request._replace(names=[name for name in found if name not in keys]), keys

    def chunks(self, request: Request) -> Iterator[Chunk]:
        own, keys = self._split(request)
        for chunk in self._part.chunks(own):
            rows = chunk.span if chunk.positions is None else len(chunk.positions)
            load = partial(_with_constants, chunk.load, keys, rows)
            yield chunk._replace(header=self.header, load=load, stored=partial(self._stored, chunk))

    def sample(self, request: Request) -> dict[str, Cells]:
        own, keys = self._split(request)
        return _with_constants(partial(self._part.sample, own), keys, 1)

    def _stored(self, chunk: Chunk) -> pl.DataFrame:
        assert chunk.stored is not None
        keys = (pl.lit(value, pl.String).alias(f"={k}") for k, value in enumerate(self._values))
        return chunk.stored().with_columns(keys)


def _with_constants(
    load: Callable[[], dict[str, Cells]], keys: Mapping[str, str | None], rows: int
) -> dict[str, Cells]:
    codes = np.zeros(rows, np.int32)
    return load() | {
        name: Cells(pl.Series([value or ""]), codes, written=True) for name, value in keys.items()
    }
