"""Which robust errors and tests the data cannot support."""

import dask.array
import numpy as np
import pytest
from scipy import sparse, stats

from plumbfit import Cluster, DriscollKraay, NeweyWest, PlumbfitWarning, fit, fit_arrays


def lost_without_a_cluster(X, ids):
    """By brute force: a column is lost when the others determine it on the remaining rows."""
    rank, parts = np.linalg.matrix_rank, [X[ids != g] for g in set(ids)]
    return [any(rank(np.delete(A, j, 1)) == rank(A) for A in parts) for j in range(X.shape[1])]


def one_cluster_designs(rng):
    """X, clusters and weights, where some terms hang on one cluster with a modest share."""
    big = np.r_[np.zeros(600, int), np.arange(200) // 10 + 1]
    yield [big == 0], big, None
    s, t = np.divmod(np.arange(160), 8)
    effects, heavy = [*np.eye(20)[1:, s], *np.eye(8)[1:, t]], np.where(s == 3, 15.0, 1)
    yield [(s == 3) & (t > 3), *effects], s, heavy
    yield [(s != 3) & (t > 3), *effects], s, heavy
    s = np.arange(130) // 10
    a, b = np.isin(s, [4, 5, 6, 7, 12]), s >= 8
    yield [a, b, a & b], s, None
    s = np.arange(600) // 100
    yield [(s == 0) * (x := rng.normal(size=600)), x, *rng.normal(size=(9, 600))], s, None


@pytest.mark.parametrize(
    "store", [np.asarray, sparse.csr_array, lambda X: dask.array.from_array(X, 70)]
)
@pytest.mark.parametrize("kind", ["CR1", "CR3", "periods"])
def test_a_term_that_hangs_on_one_cluster_has_no_error(rng, store, kind):
    for columns, ids, weights in one_cluster_designs(rng):
        X, y = np.column_stack(columns).astype(float), rng.normal(size=len(ids))
        cov = DriscollKraay(1) if kind == "periods" else Cluster(ids, jackknife=kind == "CR3")
        with pytest.warns(PlumbfitWarning, match="without which it has no estimate"):
            model = fit_arrays(store(X), y, weights, cov=cov, order=ids)
        assert np.isnan(model.se).tolist() == lost_without_a_cluster(np.c_[y * 0 + 1, X], ids)


def test_an_arm_without_residuals_costs_no_term_its_error(rng):
    ids = np.arange(200) // 10
    model = fit_arrays(ids % 2, ids % 2 * rng.normal(size=200), cov=Cluster(ids))
    assert np.isfinite(model.se).all()


def test_effective_clusters_decide_term_by_term(rng):
    """Treated clusters of one size: two have an effective number near 2, and three near 3."""
    g = np.arange(1200) // 20
    table = {"g": g, "x": rng.normal(size=1200), "y": rng.normal(size=1200)}
    table |= {"two": 1.0 * (g < 2), "three": 1.0 * (g >= 57)}
    with pytest.warns(PlumbfitWarning, match="for two, as it would rest on fewer than about three"):
        model = fit("y ~ x + two + three", table, cov=Cluster("g"))
    assert np.isnan(model.se).tolist() == [False, False, True, False]


def test_f_is_not_given_for_more_terms_than_clusters(rng):
    X, ids = rng.normal(size=(600, 6)), np.arange(600) % 6
    y = rng.normal(size=600)
    assert np.isfinite(fit_arrays(X[:, :5], y, cov=Cluster(ids)).f)
    model = fit_arrays(X, y, cov=Cluster(ids))
    assert np.isfinite(model.se).all()
    assert np.isnan([model.f, model.f_p]).all()
    assert "outnumber" in model.summary()


def test_a_joint_test_of_many_terms_on_few_clusters_has_no_p(rng):
    X, y, cov = rng.normal(size=(200, 5)), rng.normal(size=200), Cluster(np.arange(200) % 10)
    model = fit_arrays(X[:, :4], y, cov=cov)
    assert model.f_p == pytest.approx(stats.f.sf(model.f, 4, 9))
    model = fit_arrays(X, y, cov=cov)
    with pytest.warns(PlumbfitWarning, match="10 clusters or periods are too few to judge 5"):
        test = model.test(np.eye(6)[1:])
    assert test.f == pytest.approx(model.f)
    assert np.isnan([test.p, model.f_p]).all()
    assert "F has no p-value" in model.summary()


def test_newey_west_gives_no_error_for_the_mean_of_a_short_unit(rng):
    lengths = [40, 13, 12, 5]
    table = {"unit": np.repeat(range(4), lengths), "t": np.concatenate(list(map(range, lengths)))}
    table |= {"x": rng.normal(size=70), "y": rng.normal(size=70)}
    with pytest.warns(PlumbfitWarning, match="too short for these lags"):
        model = fit("y ~ x + C(unit)", table, cov=NeweyWest(2), order="t", panel="unit")
    assert np.isnan(model.se).tolist() == [False, False, False, True, True]
