"""What the tests of each kind of term share."""

import json

import numpy as np
import polars as pl
from numpy.testing import assert_allclose
from oracles import REFERENCE

from plumbfit import load


def effects_case(name):
    case = json.loads((REFERENCE / "effects" / "expected.json").read_text())[name]
    return case, REFERENCE / "effects" / case["data"]


def least_squares(y, *columns):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]), y)[0]


def check_travels(model, table, folder, engine):
    """The model's file and its SQL predict as it does, on a pandas table."""
    expected = model.predict(table)
    model.save(folder / "model.json", moments=True)
    loaded = load(folder / "model.json")
    assert loaded.terms == model.terms
    assert_allclose(loaded.predict(table), expected, rtol=1e-13)
    scores = engine.scores(model, pl.from_pandas(table))
    assert_allclose(scores, expected, rtol=1e-9, atol=1e-10)
