"""A file with one JSON object on each line."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from plumbfit.errors import InputError
from plumbfit.sources.columns.kinds import Origin
from plumbfit.sources.streams.records import of_records
from plumbfit.sources.streams.spool import SpooledPart
from plumbfit.sources.text.stream import Stream

_BLOCK_BYTES = 1 << 22
_LONGEST_LINE = 1 << 27
_DECODER = msgspec.json.Decoder(dict)


def json_lines_part(stream: Stream, origin: Origin) -> SpooledPart:
    """Any line may bring a new key, so the columns are known only once it has all been read."""
    return SpooledPart(of_records(_runs(stream)), origin)


def _runs(stream: Stream) -> Iterator[list[dict[str, Any]]]:
    rest, line = b"", 1
    for piece in stream.pieces(_BLOCK_BYTES):
        block, ended, rest = (rest + piece).rpartition(b"\n")
        if len(rest) > _LONGEST_LINE:
            raise InputError(f"{stream.name} has a line past 128 MiB. Put one row on each line.")
        if ended:
            yield _records(block, line, stream.name)
            line += block.count(b"\n") + 1
    if rest:
        yield _records(rest, line, stream.name)


def _records(block: bytes, first_line: int, name: str) -> list[dict[str, Any]]:
    try:
        return _DECODER.decode_lines(block)
    except (msgspec.MsgspecError, RecursionError):  # to find the line, or to allow Python's NaN
        lines = enumerate(block.split(b"\n"), first_line)
        return [_record(text, line, name) for line, text in lines if text.strip()]


def _record(text: bytes, line: int, name: str) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(
            f"Line {line:,} of {name} is not one JSON object: {text.decode().strip()[:60]!r}. "
            "Each line must be a whole row. If the file was cut short, write it again."
        )
    return record
