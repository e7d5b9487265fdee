"""plumbfit.sklearn beside scikit-learn."""

import pickle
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


def with_targets(rows, columns, targets, dtype="f8"):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns), dtype)
    noise = rng.standard_normal((rows, targets), dtype)
    return X, X @ rng.standard_normal((columns, targets), dtype) + 1 + noise


def with_few_effects(rows, columns):
    X, _ = problem(rows, columns)
    rng = np.random.default_rng(1)
    return X, X[:, :20] @ rng.standard_normal(20) + 1 + rng.standard_normal(rows)


@group
def squarish():
    for shape in (3000, 300), (3000, 1000), (6000, 3000):
        yield race("Ridge", *problem(*shape), 1.2, close(1e-11))
    X, y = problem(3000, 1000)
    yield race("Ridge", X + 1e3 * X[:, :1], y, 1, close(1e-4), ", correlated")
    near = close(1e-3)  # scikit-learn stops at its tol
    yield race("Lasso", *with_few_effects(5000, 500), 1.2, near, ", 20 effects", alpha=0.1)
    yield race("Lasso", *problem(5000, 500), 1.2, near, ", 500 effects", alpha=0.1)
    yield race("LassoCV", *with_few_effects(500, 2000), 2, near)


@group
def targets():
    for name, rows, columns, count, target in [
        ("RidgeCV", 2000, 400, 20, 1.5),
        ("RidgeCV", 5000, 768, 10, 1.5),
        ("Ridge", 300, 2000, 50, 1),
        ("LinearRegression", 500, 10, 5000, 2),
    ]:
        X, Y = with_targets(rows, columns, count)
        yield race(name, X, Y, target, close(1e-11), f", {count:,} targets")
    yield Limit("Its pickle", len(pickle.dumps(ours.LinearRegression().fit(X, Y))) / 1e6, "MB", 10)
    X, Y = with_targets(50_000, 768, 100, "f4")
    yield race("Ridge", X, Y, 0.8, note=", float32, 100 targets")
    mine, theirs = (partial(lib.Ridge().fit(X, Y).predict, X) for lib in (ours, linear_model))
    yield Race("Its predict", mine, {"scikit-learn": theirs}, 0.8, close(1e-4))


@group
def sparse_columns():
    rng = np.random.default_rng(0)
    for name, rows, columns, density, params in [
        ("Ridge", 6362, 1749, 0.033, {}),
        ("Ridge", 6362, 1749, 0.033, {"tol": 1e-4}),
        ("LinearRegression", 6362, 1749, 0.033, {}),
        ("Ridge", 2052, 553, 0.01, {}),
        ("Ridge", 200_000, 600, 0.01, {}),
        ("Ridge", 500, 3000, 0.02, {}),
        ("Lasso", 6362, 1749, 0.033, {"alpha": 0.02}),
        ("Lasso", 6362, 1749, 0.033, {"alpha": 0.002}),
    ]:
        shape, normal = (rows, columns), rng.standard_normal
        X = sparse.random_array(shape, density=density, format="csr", rng=rng, data_sampler=normal)
        y = X[:, :20] @ normal(20) + 1 + normal(rows)
        note = "".join([f", sparse ({density:.1%})", *(f", {k}={v}" for k, v in params.items())])
        yield race(name, X, y, 0.8, close(1e-2), note, **params)


@group
def wide():
    X, y = problem(50_000, 1000)
    for estimator in ours.LinearRegression(), ours.Ridge(1e-9):
        name = f"{type(estimator).__name__}, 50,000×1,000"
        yield Race(name, partial(estimated, estimator, X, y), array_peers(X, y), 2)
    X, y = problem(200, 50_000)
    yield race("Ridge", X, y, 1.2, close(1e-11))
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
