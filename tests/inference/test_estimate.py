"""The record behind a model, and the types of its front."""

import subprocess
import sys
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from plumbfit import Model, fit_arrays
from plumbfit.core.data.rows import Block
from plumbfit.core.data.sampling import SAMPLE_ROWS, Sample, dense_sample
from plumbfit.model import estimate_of


def test_an_estimate_cannot_be_changed(arrays):
    estimate = estimate_of(fit_arrays(*arrays))
    with pytest.raises(FrozenInstanceError):
        estimate.absorbed = 1
    with pytest.raises(ValueError, match="read-only"):
        estimate.se[0] = 0


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_absorbed_effects_cost_their_degrees_of_freedom(arrays, cov):
    (X, y), indicators = arrays, np.eye(70).repeat(10, axis=0)
    whole = fit_arrays(np.c_[X, indicators], y, intercept=False, cov=cov)
    X, y = (values - indicators @ (indicators.T @ values) / 10 for values in (X, y))
    within = replace(estimate_of(fit_arrays(X, y, intercept=False)), absorbed=70)
    model = Model(within).with_cov(cov, X, y)
    assert_allclose([*model.p, model.sigma, model.aic], [*whole.p[:4], whole.sigma, whole.aic])


def test_a_type_checker_knows_the_options_and_the_results(tmp_path):
    pytest.importorskip("mypy")
    lines = [
        "import plumbfit",
        "model = plumbfit.fit('y ~ x', 'a.csv', cov=plumbfit.Cluster('a', 'b'))",
        "r2: float = model.with_cov('HC3', 'a.csv').r2",
        "plumbfit.fit('y ~ x', 'a.csv', cov='HC9')",
        "text: str = model.r2",
        "model.interval('a.csv', noise='odd')",
    ]
    (tmp_path / "use.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "use.py"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert {line.split(":")[1] for line in output.splitlines() if "error:" in line} == set("456")


@pytest.mark.parametrize("sizes", [[300_000], [100_000, 10, 200_000], [100] * 3000])
def test_a_sample_is_even_over_parts_of_any_size(sizes):
    starts, sample = np.cumsum([0, *sizes]), Sample()
    for start, size in zip(starts, sizes, strict=False):
        sample += dense_sample(Block(size, 2, (np.arange(start, start + size),)))
    rows = np.concatenate([block.dense[0] for block in sample.blocks()])
    assert 8000 < len(rows) == len(set(rows)) <= SAMPLE_ROWS
    assert_allclose(np.bincount(rows * 3 // starts[-1]) / len(rows), 1 / 3, atol=0.2)
    assert_allclose(np.bincount(rows % 2) / len(rows), 1 / 2, atol=0.08)
