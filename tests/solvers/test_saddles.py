"""`minimize` calls only a minimum converged."""

import numpy as np
import pytest

from plumbfit import ConvergenceWarning, minimize
from plumbfit.solvers import SGD, GradientDescent


def product(z):
    return (z[0] * z[1] - 2) ** 2


SADDLES = {
    "flat axes": (product, [0, 0], 0),
    "reached along a ridge": (product, [1, -1], 0),
    "rising axes": (lambda z: z @ z + 3 * z[0] * z[1] + (z @ z) ** 2, [0, 0], -1 / 16),
    "a narrow way down": (lambda z: z @ z + 2.01 * z[0] * z[1] + (z @ z) ** 2, [0, 0], -6.25e-6),
    "a maximum": (lambda z: (z @ z - 1) ** 2, [0, 0, 0], 0),
    "an inflection": (lambda z: z[0] ** 3 + z[0] ** 4, [0], -27 / 256),
    "third order": (lambda z: (np.prod(z) - 1) ** 2, [0, 0, 0], 0),
    "fourth order": (lambda z: (np.prod(z[:4]) + 1) ** 2 + 50 * z[4] ** 2, [0] * 5, 0),
    "a bend": (lambda z: (z[1] - z[0] ** 2) * (z[1] - 2 * z[0] ** 2) + z[0] ** 6, [0, 0], -1 / 432),
    "far from zero": (lambda z: product(z - 1000), [1000, 1000], 0),
    "in large units": (lambda z: product(z / 1e9), [0, 0], 0),
    "in small units": (lambda z: product(z * 1e9), [0, 0], 0),
    "among many": (lambda z: product(z) + np.arange(2, 90) @ z[2:] ** 2, [0] * 90, 0),
}


@pytest.mark.parametrize(("f", "start", "minimum"), SADDLES.values(), ids=SADDLES)
def test_the_default_leaves_a_saddle(f, start, minimum):
    solution = minimize(f, start)
    assert solution.converged
    assert f(solution.coef) == pytest.approx(minimum, rel=1e-6, abs=1e-10)


@pytest.mark.parametrize("name", [name for name in SADDLES if name != "far from zero"])
def test_a_fixed_rate_says_where_it_stopped(name):
    f, start, _ = SADDLES[name]
    with pytest.warns(ConvergenceWarning, match="saddle|did not converge"):
        solution = minimize(f, start, solver=GradientDescent(1e-2, max_epochs=1000))
    assert not solution.converged


def test_a_factorisation_that_starts_at_zero(rng):
    M = rng.normal(size=(5, 4))

    def factors(z):
        return z[:10].reshape(5, 2), z[10:].reshape(4, 2)

    def loss(z):
        U, V = factors(z)
        return ((U @ V.T - M) ** 2).sum()

    def gradient(z):
        U, V = factors(z)
        return 2 * np.append((U @ V.T - M) @ V, (U @ V.T - M).T @ U)

    best = (np.linalg.svdvals(M)[2:] ** 2).sum()
    assert loss(minimize(loss, np.zeros(18), gradient).coef) == pytest.approx(best)


@pytest.mark.parametrize("solver", [SGD(), SGD(0.01)])
def test_sgd_at_a_saddle(solver):
    with pytest.warns(ConvergenceWarning, match="saddle"):
        solution = minimize(lambda z, v: (z[0] * z[1] - v) ** 2, [0, 0], None, solver, examples=4)
    assert solution.status == "saddle"


@pytest.mark.parametrize("solver", ["auto", GradientDescent(0.05)])
@pytest.mark.parametrize(
    ("f", "start", "end"),
    [
        (product, [1, 1], [2**0.5] * 2),
        (lambda z: (z[0] + z[1] - 3) ** 2, [0, 0], [1.5, 1.5]),
        (lambda z: z[0] ** 2 * z[1] ** 2, [0, 0], [0, 0]),
        (lambda z: 7.0, [1, 2], [1, 2]),
        (lambda z: z[0] ** 2 - z[0] ** 4 / 100, [1], [0]),
        (lambda z: np.cos(z[0]) - z[0] / 2, [3], [7 * np.pi / 6]),
    ],
)
def test_a_minimum_stays_one(f, start, end, solver):
    solution = minimize(f, start, solver=solver)
    assert solution.converged
    assert solution.coef == pytest.approx(end, abs=1e-6)
