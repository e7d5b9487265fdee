import os

import numpy as np
import pandas as pd
import pytest
from browsers import browser, firefox, opened  # noqa: F401 (fixtures)
from engines import engine  # noqa: F401 (a fixture)
from oracles import CARS, REFERENCE
from servers import mariadb, postgres  # noqa: F401 (fixtures)


def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_reference") and not REFERENCE.is_dir():
        if os.environ.get("CI") == "true":
            pytest.fail(f"CI needs the reference data, in {REFERENCE}.", pytrace=False)
        pytest.skip("no reference data")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cars():
    return pd.read_csv(CARS)


@pytest.fixture
def four_rows():
    return {"x1": [2, 0, -3, 1], "x2": [-1, 2, -2, 3], "y": [0, -1, 0, 2]}


@pytest.fixture
def arrays(rng):
    X = rng.standard_normal((700, 4)) * [1, 10, 0.1, 3] + [0, 50, 0, -2]
    return X, X @ [1.0, -0.2, 4, 0] + 3 + rng.standard_normal(700)
