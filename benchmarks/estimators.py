"""plumbfit.sklearn beside scikit-learn."""

import tracemalloc
from functools import partial

import numpy as np
from scipy import sparse
from sklearn import linear_model

from benchmarks.engine import array_peers, estimated
from benchmarks.harness import Limit, Race, close, group, problem
from plumbfit import sklearn as ours


def answer(estimator, X, y):
    return np.append(estimator.fit(X, y).intercept_, estimator.coef_)


def race(name, X, y, target=1.0, agrees=None, note="", **params):
    mine, theirs = (
        partial(answer, getattr(library, name)(**params), X, y) for library in (ours, linear_model)
    )
    return Race(
        f"{name}, {X.shape[0]:,}×{X.shape[1]:,}{note}",
        mine,
        {"scikit-learn": theirs},
        target,
        agrees or close(1e-4),
    )


def ridge_loss_no_worse(X, y, ours, theirs):
    mine, other = (np.sum((y - c[0] - X @ c[1:]) ** 2) + c[1:] @ c[1:] for c in (ours, theirs))
    return mine <= other * (1 + 1e-12)


@group
def estimators():
    X, y = problem(1_000_000, 20)
    yield race("LinearRegression", X, y, 10)
    yield race("Ridge", X, y, 4)
    yield race("Lasso", X, y, 4, alpha=0.01)
    yield race("RidgeCV", X, y, 10, note=", 50 alphas", alphas=np.geomspace(0.01, 1000, 50))
    yield race("LassoCV", X, y, 10, cv=5)
    fitted = [library.Ridge().fit(X, y) for library in (ours, linear_model)]
    yield Race(
        "predict, 1,000,000×20",
        partial(fitted[0].predict, X),
        {"scikit-learn": partial(fitted[1].predict, X)},
    )
    X, y = problem(200_000, 33, seed=1)
    yield race("Ridge", X, X[:, :8] + y[:, None], note=", 8 targets")
    yield race("ElasticNetCV", X[:3000], y[:3000], cv=5)
    yield race("LinearRegression", X[:300, :7], y[:300])
    yield race("Lasso", X[:300, :7], y[:300], alpha=0.1)


@group
def wide():
    X, y = problem(50_000, 1000)
    yield Race(
        "LinearRegression, 50,000×1,000",
        partial(estimated, ours.LinearRegression(), X, y),
        array_peers(X, y),
    )
    X, y = problem(200, 50_000)
    yield race("Ridge", X, y)
    yield race("Lasso", X, X[:, :9].sum(axis=1), agrees=close(1e-2), alpha=0.1)
    rng, rows = np.random.default_rng(0), 1_000_000
    for columns, target in ((100_000, 1), (500, 1)):
        entries = (
            rng.standard_normal(10 * rows),
            rng.integers(columns, size=10 * rows, dtype=np.int32),
        )
        X = sparse.csr_array(
            (*entries, np.arange(0, 10 * rows + 1, 10, dtype=np.int32)), shape=(rows, columns)
        )
        X.sum_duplicates()
        y = X @ rng.standard_normal(columns) + 1 + rng.standard_normal(rows)
        yield race(
            "Ridge",
            X,
            y,
            target,
            partial(ridge_loss_no_worse, X, y),
            ", sparse, tol=1e-8",
            tol=1e-8,
        )
        tracemalloc.start()
        ours.LinearRegression().fit(X, y)
        peak = tracemalloc.get_traced_memory()[1] + X.data.nbytes + X.indices.nbytes
        tracemalloc.stop()
        yield Limit("Its peak memory, with the input", peak / 1e9, "GB", 2)
