import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plumbfit
from plumbfit.calculus import Hyperplane, Quadratic, check_gradient, classify

A = np.array([[2.0, 3], [-1, 4]])


def test_a_quadratic_with_any_square_matrix():
    f, z = Quadratic(A, [1, -2], 5), np.array([3.0, -1])
    assert f.value(z) == z @ A @ z + 5 + 5
    assert_array_equal(f.gradient(z), (A + A.T) @ z + [1, -2])
    assert_array_equal(f.gradient(z, "numerator"), f.gradient(z, "denominator").T)
    assert f.gradient(z, "denominator").shape == (2, 1)
    assert_array_equal(f.hessian(), A + A.T)
    assert_array_equal(Quadratic(np.zeros((2, 2)), [4, 7]).gradient(z), [4, 7])
    assert_allclose(f.minimisers().point, np.linalg.solve(A + A.T, [-1, 2]))


@pytest.mark.parametrize(
    ("matrix", "u", "convex", "count"),
    [
        ([[1, 0], [0, 1e-30]], [1, 1], True, "one"),
        ([[1, 0], [0, -1e-30]], [0, 0], False, "none"),
        ([[1, 5], [-5, 1]], [0, 0], True, "one"),
        ([[1, 1e-20], [0, 0]], [0, 0], False, "none"),
        ([[1, 1], [1, 1]], [2, 2], True, "infinitely many"),
        ([[1, 1], [1, 1]], [2, 1], True, "none"),
        (np.outer([0.1, 0.7], [0.1, 0.7]), [0.1, 0.7], True, "infinitely many"),
        ([[0, 0], [0, 0]], [0, 0], True, "infinitely many"),
        ([[1, 0], [0, 0]], [1, 1e-30], True, "none"),
    ],
)
def test_convexity_and_minimisers(matrix, u, convex, count):
    f = Quadratic(matrix, u)
    assert (f.is_convex, f.minimisers().count) == (convex, count)


@pytest.mark.parametrize("height", [1e-12, 1, 1e12])
@pytest.mark.parametrize("width", [1e-9, 1, 1e9])
@pytest.mark.parametrize(
    "at", [[0.0, 0], [1.0, 2], [0.3, -0.7]], ids=["zero", "optimum", "elsewhere"]
)
def test_check_gradient_at_any_scale(height, width, at):
    def f(z):
        u = z / width - [1, 2]
        return height * (u @ A @ u + math.sin(u[0]) ** 2 + 3)

    def gradient(z):
        u = z / width - [1, 2]
        return height / width * ((A + A.T) @ u + [math.sin(2 * u[0]), 0])

    point = np.array(at) * width
    assert check_gradient(f, gradient, point).ok
    assert check_gradient(f, lambda z: gradient(z) * [1, 1.001], point).wrong == [1]
    halved = check_gradient(f, lambda z: gradient(z) / 2, point)
    assert not halved.ok
    assert "constant factor of 2" in halved.message


def test_check_gradient_on_least_squares_at_its_optimum(cars):
    model = plumbfit.fit("price ~ mileage + age", cars)
    objective = model.objective
    assert check_gradient(objective.value, objective.gradient, model.coef).ok
    assert check_gradient(
        objective.value, lambda z: 240 * objective.gradient(z), model.coef
    ).factor == pytest.approx(240)


def test_check_gradient_names_a_transposed_layout():
    f = Quadratic(A)
    assert check_gradient(f, lambda z: f.gradient(z, "denominator"), [1, 2]).ok
    assert check_gradient(f, lambda z: f.gradient(z, "numerator"), [1, 2]).transposed
    assert check_gradient(lambda Z: (A * Z).sum(), lambda Z: A.T, np.ones((2, 2))).transposed
    assert check_gradient(f, lambda z: 2 * A @ z, [1, 2]).wrong == [0, 1]
    assert check_gradient(lambda z: z[0] ** 2, lambda z: [2 * z[0], 0], [1, 2]).ok
    assert check_gradient(lambda z: z[0] ** 2, lambda z: [2 * z[0], 1], [1, 2]).wrong == [1]
    assert check_gradient(math.log, lambda x: 1 / x, 1e-7).ok


@pytest.mark.parametrize(
    ("f", "bounds", "kind", "refuted"),
    [
        (lambda x: 3 * x, (-5, 5), "linear", 0),
        (lambda x: 1e-30 * x[0] - 1e30 * x[1], [(1e6, 2e6), (0, 1)], "linear", 0),
        (lambda x: 3 * x + 5, (-5, 5), "affine", 1),
        (lambda x: 3 * x + 5, (100, 101), "affine", 1),
        (abs, (-1, 1), "convex", 3),
        (lambda x: 1e-20 * x**2 + 1e-18 * x, (-1, 1), "convex", 3),
        (math.log, (0.1, 9), "concave", 3),
        (math.sin, (-4, 4), "neither", 4),
        (lambda x: x**4 - x**2, (-1000, 1000), "neither", 4),
        (lambda x: math.exp(x) + 5 * math.sin(x), (-5, 60), "neither", 4),
        (lambda x: 0.1 * x[0] - 0.1 * x[1] + 0.3 * x[2], [(-9, 9)] * 3, "linear", 0),
        (lambda x: x[0] ** 2 - 1e-6 * x[1] ** 2, [(-1, 1)] * 2, "neither", 4),
    ],
)
def test_classify(f, bounds, kind, refuted):
    result = classify(f, bounds)
    assert (result.kind, len(result.counterexamples)) == (kind, refuted)
    assert "not prove" in str(result)
    for example in result.counterexamples.values():
        point = example.alpha * example.x + (
            0 if example.z is None else (1 - example.alpha) * example.z
        )
        assert f(point if np.ndim(bounds) == 2 else point[0]) == pytest.approx(example.actual)
        assert example.actual != example.expected


def test_hyperplanes():
    line = Hyperplane([3, 4], -5)
    assert_allclose(line.signed_distance([[0, 0], [3, 4]]), [-1, 4])
    assert line.side([[0, 0], [3, 4], line.project([7, 0.1])]).tolist() == [-1, 1, 0]
    assert_allclose(line.project([0, 0]), [0.6, 0.8])
    names = [(h.graph, h.shape, h.half_space) for h in (Hyperplane([1] * n) for n in (1, 2, 3, 4))]
    assert names == [
        ("line", "point", "half-line"),
        ("plane", "line", "half-plane"),
        ("hyperplane", "plane", "half-space"),
        ("hyperplane", "hyperplane", "half-space"),
    ]
    with pytest.raises(plumbfit.InputError, match="zeros"):
        Hyperplane([0, 0], 1)
