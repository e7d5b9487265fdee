"""Independent answers: exact rational arithmetic, and the reference data if it is there."""

import json
import math
import warnings
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import plumbfit

ROOT = Path(__file__).parents[1]
CARS = ROOT / "examples" / "synthetic_used_cars.csv"
REFERENCE = ROOT.parent / "shared" / "data"
needs_reference = pytest.mark.needs_reference  # conftest.py skips these, or fails them in CI

DEPENDENT = "Some columns depend on"
NEARLY_DEPENDENT = "Some columns are nearly dependent"
DROPPED = r"Dropped [\d,]+ rows? with missing cells"
SEEN_BEFORE = "has seen (this row|these [\\d,]+ rows) before"
UNCONVERGED = "did not converge"


def reference_cases(name):
    """A (name, case) parameter for each case in a file of reference answers.

    `reference_cases.json` lists the names, so that each case is counted even without the file.
    """
    listed = json.loads(Path(__file__).with_name("reference_cases.json").read_text())[name]
    cases = json.loads((REFERENCE / name).read_text()) if REFERENCE.is_dir() else {}
    assert not cases or set(cases) == set(listed), f"reference_cases.json is behind {name}"
    return [pytest.param(key, cases.get(key), id=key, marks=needs_reference) for key in listed]


@contextmanager
def quietly(expected, *others):
    """Allow the warnings in which one of these patterns is found. Any other is an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", plumbfit.PlumbfitWarning)
        for pattern in (expected, *others):
            warnings.filterwarnings("ignore", f"(?s).*(?:{pattern})", plumbfit.PlumbfitWarning)
        yield


def exact_fit(X, y, weights=None, intercept=True, l2=0):
    """Coefficients and classical standard errors, rounded only at the end."""
    columns = [
        [Fraction(v) for v in column]
        for column in np.asarray(X, float).reshape(len(y), -1).T.tolist()
    ]
    columns = [[Fraction(1)] * len(y)] * intercept + columns
    target = [Fraction(v) for v in np.asarray(y, float).tolist()]
    w = [Fraction(v) for v in (np.ones(len(y)) if weights is None else weights).tolist()]

    def dot(a, b):
        return sum(p * q * r for p, q, r in zip(a, b, w, strict=True))

    size = len(columns)
    cross = [dot(a, target) for a in columns]
    rows = [
        [dot(a, b) for b in columns] + [cross[i]] + [Fraction(i == j) for j in range(size)]
        for i, a in enumerate(columns)
    ]
    for i in range(intercept, size):
        rows[i][i] += Fraction(l2) * sum(w)
    for i in range(size):
        rows[i] = [value / rows[i][i] for value in rows[i]]
        for k in set(range(size)) - {i}:
            rows[k] = [a - rows[k][i] * b for a, b in zip(rows[k], rows[i], strict=True)]
    coef = [row[size] for row in rows]
    residual = dot(target, target) - sum(c * b for c, b in zip(coef, cross, strict=True))
    variance = residual / max(sum(v > 0 for v in w) - size, 1)
    errors = [math.sqrt(variance * rows[i][size + 1 + i]) for i in range(size)]
    return np.array([float(c) for c in coef]), np.array(errors)


def digits(got, expected):
    """Correct digits of the worst entry."""
    got, expected = np.asarray(got, float), np.asarray(expected, float)
    errors = np.abs(got - expected) / np.where(expected == 0, 1, np.abs(expected))
    return -math.log10(max(errors.max(), 1e-16))


def scaled_digits(got, expected, lengths):
    """Correct digits as they are promised: on unit columns, beside the largest coefficient."""
    error = np.abs((got - expected) * lengths).max() / np.abs(expected * lengths).max()
    return -math.log10(max(error, 1e-16))


def conditioned(rng, rows, columns, condition):
    left = np.linalg.qr(rng.standard_normal((rows, columns)))[0]
    right = np.linalg.qr(rng.standard_normal((columns, columns)))[0]
    return left * np.geomspace(1, 1 / condition, columns) @ right
