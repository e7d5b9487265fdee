"""No index reaches a kernel, or SciPy's own loops, unchecked."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from plumbfit import InputError, fit_arrays
from plumbfit.core.data.rows import Block
from plumbfit.core.data.sparse import SparseColumns
from plumbfit.core.moments import Moments


@pytest.fixture
def dense(rng):
    return rng.normal(size=(40, 4)) * (rng.random((40, 4)) < 0.6)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.bsr_array])
@pytest.mark.parametrize(
    ("part", "position", "value"),
    [
        ("indices", 3, 40),
        ("indices", 0, -1),
        ("indptr", 1, 10**6),
        ("indptr", 0, -3),
        ("indptr", -1, 10**6),
    ],
)
def test_a_malformed_matrix_is_refused(dense, form, part, position, value):
    X, y = form(dense), np.arange(40.0)
    model = fit_arrays(X, y)
    getattr(X, part)[position] = value
    with pytest.raises(InputError, match="malformed"):
        fit_arrays(X, y)
    with pytest.raises(InputError, match="malformed"):
        model.predict(X)


@pytest.mark.parametrize("axis", [0, 1])
def test_coordinates_outside_the_shape(dense, axis):
    X = sparse.coo_array(dense)
    X.coords[axis][5] = X.shape[axis]
    with pytest.raises(InputError, match="malformed"):
        fit_arrays(X, np.arange(40.0))


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "lil", "dok"])
def test_a_sound_matrix_is_taken(dense, format):
    X, y = sparse.coo_array(dense).asformat(format), np.arange(40.0)
    assert_allclose(fit_arrays(X, y).coef, fit_arrays(dense, y).coef, rtol=1e-14)


@pytest.mark.parametrize("codes", [np.int8([0, -128]), np.int64([0, 2**32]), np.int32([300, 0])])
def test_codes_outside_the_levels(codes):
    with pytest.raises(InputError, match="outside 0 to 299"):
        SparseColumns(300, codes, per_row=1)


def test_fewer_codes_than_rows():
    block = Block(3, 4, (np.ones(3),), sparse=SparseColumns(2, np.array([0, 1]), per_row=1))
    with pytest.raises(InputError, match="3 rows"):
        Moments.of(block)
