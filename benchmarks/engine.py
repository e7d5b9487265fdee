"""fit_arrays, and starting up."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import plumbfit
from benchmarks.harness import Limit, Race, close, group, problem, take_turn

CARS = str(Path(__file__).parents[1] / "examples" / "synthetic_used_cars.csv")
COMMAND = str(Path(sys.executable).with_name("plumbfit"))


def estimated(estimator, X, y, weights=None):
    estimator.fit(X, y, sample_weight=weights)
    return np.r_[estimator.intercept_, estimator.coef_]


def array_peers(X, y, weights=None):
    from polars_ds.linear_models import LR
    from sklearn.linear_model import LinearRegression, Ridge

    def polars_ds():
        model = LR(has_bias=True).fit(X, y)
        return np.r_[model.bias(), model.coeffs()]

    # Ridge with a negligible penalty is scikit-learn's fastest way to least squares.
    peers = {"scikit-learn Ridge": partial(estimated, Ridge(1e-9), X, y, weights)}
    if X.size < 3e7:
        peers["scikit-learn"] = partial(estimated, LinearRegression(), X, y, weights)
    if find_spec("sklearnex"):
        from sklearnex.linear_model import LinearRegression as Intel

        peers["intelex"] = partial(estimated, Intel(), X, y, weights)
    return peers if weights is not None else peers | {"polars-ds": polars_ds}


def array_race(name, X, y, target=1.0, weights=None):
    agrees = close(1e-3 if X.dtype == np.float32 else 1e-7)
    return Race(
        name,
        lambda: plumbfit.fit_arrays(X, y, weights).coef,
        array_peers(X, y, weights),
        target,
        agrees,
    )


@group
def headline():
    shapes = {
        (5_000_000, 5): 3,
        (1_000_000, 20): 3,
        (1_000_000, 100): 2.6,
        (50_000, 1000): 1.4,
        (10_000, 10): 1.5,
    }
    for (rows, columns), target in shapes.items():
        X, y = problem(rows, columns)
        for order in "CF":
            yield array_race(
                f"{rows:,}×{columns:,}, {order} order", np.asarray(X, order=order), y, target
            )
        yield Limit(
            "Reading that input once, on one thread",
            1e3 * (take_turn(X.max)[1] + take_turn(y.max)[1]),
            "ms",
        )


@group
def arrays():
    from sklearn.linear_model import LinearRegression

    X, y = problem(100, 3)
    yield Race(
        "100×3",
        lambda: plumbfit.fit_arrays(X, y).coef,
        {"scikit-learn": partial(estimated, LinearRegression(), X, y)},
        4,
    )
    for rows, columns in [
        (3_000_000, 1),
        (2_000, 7),
        (700_000, 7),
        (30_000, 33),
        (400_000, 33),
        (150_000, 130),
    ]:
        yield array_race(f"{rows:,}×{columns}", *problem(rows, columns, seed=1))
    for rows, columns in (70_000, 290), (40_000, 400):
        yield array_race(f"{rows:,}×{columns}", *problem(rows, columns, seed=1), 2.3)
    X, y = problem(600_000, 27)
    yield array_race("600,000×27, float32", X.astype("f4"), y.astype("f4"))
    yield array_race("600,000×27, weighted", X, y, weights=np.abs(X[:, 0]))
    yield array_race("600,000×14, strided", X[:, ::2], y)
    X, y = problem(1_000_000, 100)
    tracemalloc.start()
    plumbfit.fit_arrays(X, y)
    yield Limit(
        "Memory beyond the input, 1,000,000×100",
        100 * tracemalloc.get_traced_memory()[1] / X.nbytes,
        "%",
        5,
    )
    tracemalloc.stop()


def process(*command, **variables):
    return subprocess.run(
        command, env=os.environ | variables, check=True, capture_output=True, text=True
    ).stdout


@group
def startup():
    formula = "price ~ mileage + age + make"
    importing = partial(process, sys.executable, "-c", "import plumbfit")
    yield Limit("Python with `import plumbfit`", take_turn(importing)[1], "s", 0.3)
    yield Limit("`plumbfit --help`", take_turn(partial(process, COMMAND, "--help"))[1], "s", 0.3)
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        process(COMMAND, "fit", formula, CARS, NUMBA_CACHE_DIR=cache)
        yield Limit("The first `plumbfit fit` ever", time.perf_counter() - started, "s", 5)
    script = (
        f"import pandas, statsmodels.formula.api as smf; print(smf.ols({formula!r}, "
        f"pandas.read_csv({CARS!r})).fit().summary())"
    )

    def same_slope(ours, theirs):
        slopes = (
            next(line for line in text.splitlines() if line.startswith("age ")).split()[1]
            for text in (ours, theirs)
        )
        return close(1e-5)(*slopes)

    peers = {"pandas and statsmodels": partial(process, sys.executable, "-c", script)}
    yield Race(
        "`plumbfit fit` on a small CSV",
        partial(process, COMMAND, "fit", formula, CARS),
        peers,
        2.2,
        same_slope,
    )
