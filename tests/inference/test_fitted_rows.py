"""A later pass knows the fitted rows, even where rounding blurs their residuals."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from plumbfit import InputError, fit

QUINTIC = "y ~ " + " + ".join(f"I(year**{power})" for power in range(1, 6))


def close_fit(noise):
    rng, unit = np.random.default_rng(0), np.arange(600) // 6
    year, x, far = rng.uniform(1990, 2020, 600), *rng.normal(size=(2, 600))
    y, far = ((year - 2005) / 10) ** 5 + noise * rng.normal(size=600), 1e11 * far[unit]
    return pl.DataFrame({"year": year, "y": y, "x": x, "unit": unit, "far": far + y})


@pytest.mark.filterwarnings("ignore:Some columns are nearly dependent")
@pytest.mark.parametrize("noise", [0, 1e-6, 1e-3])
@pytest.mark.parametrize("formula", [QUINTIC, "y ~ far | unit"], ids=["powers", "effects"])
def test_terms_that_cancel(formula, noise):
    data = close_fit(noise)
    model = fit(formula, data)
    assert_allclose(model.with_cov("HC1", data).se, fit(formula, data, cov="HC1").se)
    with pytest.raises(InputError, match="not the rows"):
        model.with_cov("HC1", data.with_columns(y=data["y"] + 0.05 * data["x"]))
