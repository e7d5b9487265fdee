"""Codes for a column of text, which a kernel reads in place through Arrow's C interface."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int64, c_void_p
from typing import Any

import numpy as np
import polars as pl

from plumbfit.arrays import Integers
from plumbfit.kernels.texts import number_texts

_FEW_TEXTS = 1000  # which Python codes sooner than a kernel loads

_Get, _Release = CFUNCTYPE(c_int, c_void_p, c_void_p), CFUNCTYPE(None, c_void_p)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Stream(ctypes.Structure):
    _fields_ = ("get_schema", _Get), ("get_next", _Get)


class _Schema(ctypes.Structure):
    _fields_ = (
        ("format", c_char_p),
        ("names", c_void_p * 2),
        ("counts", c_int64 * 2),
        ("nested", c_void_p * 2),
        ("release", _Release),
        ("private_data", c_void_p),
    )


class _Array(ctypes.Structure):
    _fields_ = (
        ("length", c_int64),
        ("null_count", c_int64),
        ("offset", c_int64),
        ("counts", c_int64 * 2),
        ("buffers", POINTER(c_void_p)),
        ("nested", c_void_p * 2),
        ("release", _Release),
        ("private_data", c_void_p),
    )


def coded_text(values: pl.Series) -> tuple[Integers, pl.Series]:
    """Each row's code, with −1 for null, and the distinct texts in the order seen."""
    texts = values if values.dtype == pl.String else values.cast(pl.String)
    if len(texts) > _FEW_TEXTS and texts.has_nulls():
        codes = np.full(len(texts), -1, np.int32)
        codes[texts.is_not_null().to_numpy()], distinct = coded_text(texts.drop_nulls())
        return codes, distinct
    if len(texts) > _FEW_TEXTS and (coded := _coded_in_place(texts.rechunk())):
        return coded
    seen: dict[str, int] = {}
    listed = [-1 if text is None else seen.setdefault(text, len(seen)) for text in texts.to_list()]
    distinct = texts if len(seen) == len(texts) else pl.Series(list(seen), dtype=pl.String)
    return np.array(listed, np.int32), distinct


def _coded_in_place(texts: pl.Series) -> tuple[Integers, pl.Series] | None:
    """None unless Polars hands over one array of string views."""
    # Unnamed, as Polars ends the process if it must hand over a name with a NUL in it.
    capsule, rows = texts.alias("").__arrow_c_stream__(), len(texts)
    stream = _Stream.from_address(_capsule_pointer(capsule, b"arrow_array_stream"))
    with (
        _borrowed(stream, stream.get_schema, _Schema()) as schema,
        _borrowed(stream, stream.get_next, _Array()) as array,
    ):
        if schema.format != b"vu" or array.length != rows:
            return None
        views = array.buffers[1] + 16 * array.offset
        buffers = ctypes.addressof(array.buffers.contents) + 16  # past the nulls' and the views'
        slots = np.zeros(1 << (rows + rows // 2).bit_length(), np.int32)
        firsts, codes = np.empty(rows, np.uint32), np.empty(rows, np.int32)
        count = number_texts(views, buffers, slots, firsts, codes)
    return codes, texts.gather(firsts[:count])


@contextmanager
def _borrowed(stream: _Stream, get: Any, result: ctypes.Structure) -> Iterator[Any]:
    """It is left empty if the stream fails."""
    get(byref(stream), byref(result))
    try:
        yield result
    finally:
        if result.release:
            result.release(byref(result))
