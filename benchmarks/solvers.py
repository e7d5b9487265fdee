"""The iterative solvers and the searches, as whole fits."""

from functools import partial

import numpy as np

import plumbfit
from benchmarks.engine import estimated
from benchmarks.harness import Race, group, problem
from plumbfit.solvers import SGD, GradientDescent, GridSearch


def mse(X, y, coef):
    return np.mean((y - coef[0] - X @ coef[1:]) ** 2)


def fitted(X, y, solver):
    return plumbfit.fit_arrays(X, y, solver=solver).coef


def no_worse(X, y, ours, theirs):
    return mse(X, y, ours) <= mse(X, y, theirs)


def numpy_descent(X, y):
    coef = np.zeros(X.shape[1] + 1)
    for _ in range(1000):
        errors = coef[0] + X @ coef[1:] - y
        coef -= 0.001 * 2 / len(y) * np.r_[errors.sum(), errors @ X]
    return coef


@group
def solvers():
    from sklearn.linear_model import SGDRegressor

    for rows, columns, target in [(1_000_000, 20, 5), (200_000, 200, 2), (30_000, 7, 1)]:
        X, y = problem(rows, columns)
        peers = {
            "SGDRegressor": partial(
                estimated, SGDRegressor(penalty=None, tol=None, max_iter=5), X, y
            )
        }
        ours = partial(fitted, X, y, SGD(max_epochs=5, tol=None))
        yield Race(
            f"SGD, 5 epochs, {rows:,}×{columns}", ours, peers, target, partial(no_worse, X, y)
        )
    X, y = problem(1_000_000, 20)
    ours = partial(fitted, X, y, GradientDescent(0.001, max_epochs=1000, tol=None))
    yield Race(
        "Gradient descent, 1,000 epochs, 1,000,000×20",
        ours,
        {"NumPy": partial(numpy_descent, X, y)},
        100,
    )
    X, y = problem(1_000_000, 2)
    guesses = np.random.default_rng(0).uniform(-3, 3, (100, 3))
    peers = {"100 NumPy evaluations": lambda: min(guesses, key=partial(mse, X, y))}
    ours = partial(fitted, X, y, GridSearch([(-3, 3)] * 3, points=100))
    yield Race("A grid of 10⁶ points, 1,000,000×2", ours, peers, 1, partial(no_worse, X, y))
