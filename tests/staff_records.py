"""A table with one row to keep secret, and ways of getting it back from a model file."""

import json

import numpy as np
import pandas as pd
import pytest

from plumbfit import PlumbfitWarning, UnavailableError, load

ROW, AGE, SALARY = 7, 61.375, 87654.32
WITHHELD = "Saved without moments"
SMALL, LARGE = 400, 150_000  # all of the rows are in a model's sample; few of them are


def staff(rng, n):
    columns = {
        "age": rng.uniform(20, 70, n),
        "kids": rng.integers(2, size=n).astype(float),
        "team": rng.choice(list("bcd"), n),
        "salary": rng.uniform(2e4, 9e4, n),
        "w": rng.lognormal(size=n),
    }
    table = pd.DataFrame(columns).assign(rare=0.0)
    table.loc[ROW, ["age", "salary", "rare"]] = AGE, SALARY, 1.0
    return table


def saved_sums(path):
    """Σ w·z zᵀ for z = (1, terms, target), unshifted, from nothing but the file."""
    model = load(path)
    moments = model.objective.moments.reframed(0.0, np.ones(len(model.terms) + 1))
    return moments.symmetric().sum(axis=0)


def recovered_row(path, combination):
    """Σ w·u·z / Σ w·u, where u is a combination of the terms."""
    products = np.append(combination, 0.0) @ saved_sums(path)
    return products / products[0]


def numbers_in(node):
    if isinstance(node, dict | list):
        children = node.values() if isinstance(node, dict) else node
        return [number for child in children for number in numbers_in(child)]
    return [node] if isinstance(node, float) else []


def check_secret_is_kept(model, path, *secrets):
    with pytest.warns(PlumbfitWarning, match=WITHHELD + r".*moments=True \(--moments\)"):
        model.save(path)
    content = json.loads(path.read_text())
    assert content["moments"] is content["history"] is content["covariance"]["meat"] is None
    for secret in secrets:
        assert not np.isclose(np.abs(numbers_in(content)), secret, rtol=1e-6).any()
    with pytest.raises(UnavailableError, match="moments=True"):
        saved_sums(path)
