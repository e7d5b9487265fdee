"""Integers as two floats."""

import numpy as np
import pytest

from plumbfit.core.data.doubles import split_integers


@pytest.mark.parametrize("dtype", ["<i8", "<u8", ">i8"])
def test_the_parts_add_up_to_the_integer(rng, dtype):
    limits = np.iinfo(dtype)
    drawn = (
        rng.integers(limits.min, limits.max, 997, dtype=dtype[1:])
        >> np.arange(997, dtype="u1") % 64
    )
    edges = np.array([limits.min, limits.max, 2**53 + 1], dtype)
    values = np.append(drawn, edges).astype(dtype).reshape(-1, 4)
    high, low = split_integers(values)
    assert high.shape == values.shape
    assert high.ravel().tolist() == list(map(float, values.ravel().tolist()))
    sums = [int(a) + int(b) for a, b in zip(high.flat, low.flat, strict=True)]
    assert sums == values.ravel().tolist()


@pytest.mark.parametrize(
    "values",
    [[2**53, -(2**53)], [2**60, 3], [1e300], np.empty(0, int), np.array([2**31 - 1], "i4")],
)
def test_what_fits_is_not_copied(values):
    array = np.asarray(values)
    assert split_integers(array) is array
