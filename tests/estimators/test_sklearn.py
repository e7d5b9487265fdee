"""The estimators, against scikit-learn's own checks and its answers."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from oracles import (
    DEPENDENT,
    NEARLY_DEPENDENT,
    REFERENCE,
    digits,
    exact_fit,
    needs_reference,
    quietly,
)
from scipy import sparse
from sklearn import linear_model as theirs
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import plumbfit
from plumbfit import sklearn as ours

ALPHAS = np.geomspace(0.01, 1000, 12)


def expected_failures(estimator):
    """As for scikit-learn's own: a weight of two is not the same steps as two rows."""
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(checks, "stochastic") if isinstance(estimator, ours.SGDRegressor) else {}


@parametrize_with_checks(
    [getattr(ours, name)() for name in ours.__all__], expected_failed_checks=expected_failures
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.fixture
def problem(rng):
    X = rng.standard_normal((120, 9)) * (rng.random((120, 9)) < 0.7) + np.eye(1, 9) * 2
    Y = X[:, :4] @ rng.standard_normal((4, 3)) + 2 * rng.standard_normal((120, 3)) + 1
    return X, Y, rng.random(120) * 3


def both(name, **params):
    tight = {"tol": 1e-14, "max_iter": 100_000} if "Lasso" in name or "Net" in name else {}
    return getattr(ours, name)(**params), getattr(theirs, name)(**params, **tight)


def check_same(mine, reference, X):
    for attribute in (
        "coef_",
        "intercept_",
        "alpha_",
        "alphas_",
        "l1_ratio_",
        "best_score_",
        "cv_results_",
        "mse_path_",
        "rank_",
        "singular_",
    ):
        if hasattr(reference, attribute):
            assert np.shape(getattr(mine, attribute)) == np.shape(getattr(reference, attribute)), (
                attribute
            )
            assert_allclose(
                getattr(mine, attribute),
                getattr(reference, attribute),
                rtol=1e-8,
                atol=1e-9,
                err_msg=attribute,
            )
    assert_allclose(mine.predict(X), reference.predict(X), rtol=1e-8, atol=1e-9, strict=True)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("LinearRegression", {}),
        ("LinearRegression", {"positive": True}),
        ("Ridge", {"alpha": 7.0}),
        ("Lasso", {"alpha": 0.1}),
        ("ElasticNet", {"alpha": 0.2, "l1_ratio": 0.3, "positive": True}),
        ("RidgeCV", {"alphas": ALPHAS, "store_cv_results": True}),
        (
            "RidgeCV",
            {"alphas": ALPHAS, "alpha_per_target": True, "scoring": "neg_mean_absolute_error"},
        ),
        ("RidgeCV", {"alphas": ALPHAS, "cv": 4}),
        ("RidgeCV", {"alphas": ALPHAS[:4], "cv": 3, "scoring": "neg_mean_absolute_error"}),
        ("LassoCV", {"cv": 7}),
        ("LassoCV", {"cv": TimeSeriesSplit(3), "alphas": ALPHAS / 10}),
        (
            "ElasticNetCV",
            {"l1_ratio": [0.2, 0.9], "alphas": 20, "cv": KFold(3, shuffle=True, random_state=0)},
        ),
    ],
)
def test_same_answers(problem, name, params, intercept, weighted):
    X, Y, w = problem
    targets = [Y[:, 0]] if name in ("LassoCV", "ElasticNetCV") else [Y[:, 0], Y, Y[:, :1]]
    # scikit-learn itself fails on a single target with both a scorer and alpha_per_target.
    for y in [Y] if "alpha_per_target" in params else targets:
        mine, reference = both(name, fit_intercept=intercept, **params)
        reference.fit(X, y, w if weighted else None)
        for store in (np.array, sparse.csc_array):
            check_same(mine.fit(store(X), y, w if weighted else None), reference, X)


@pytest.mark.parametrize("shape", [(15, 40), (30, 700), (25, 5100)])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("LinearRegression", {}),
        ("Ridge", {}),
        ("RidgeCV", {"alphas": ALPHAS}),
        ("Lasso", {"alpha": 0.2}),
        ("LassoCV", {"alphas": 4, "eps": 0.1, "cv": 3}),
    ],
)
def test_more_columns_than_rows(rng, shape, name, params):
    X, w = rng.standard_normal(shape) + 1, rng.random(shape[0]) + 0.5
    y = X[:, 0] * 3 + rng.standard_normal(len(X))
    mine, reference = (estimator.fit(X, y, w) for estimator in both(name, **params))
    assert_allclose(
        [mine.intercept_, *mine.coef_], [reference.intercept_, *reference.coef_], atol=1e-8
    )


def test_raw_units_and_dependent_columns(rng):
    X = rng.standard_normal((200, 3)) * [1e9, 1, 1e-3] + [5e9, 2000, 0]
    y = X @ [1e-9, 1, 1e3] + rng.standard_normal(200)
    model = ours.LinearRegression().fit(X, y)
    assert digits([model.intercept_, *model.coef_], exact_fit(X, y)[0]) >= 15
    with pytest.warns(plumbfit.PlumbfitWarning, match="x3 = x1"):
        doubled = ours.LinearRegression().fit(X[:, [0, 1, 2, 1]], y)
    assert_allclose(doubled.coef_, model.coef_[[0, 1, 2, 1]] / [1, 2, 1, 2], rtol=1e-13)
    sgd = ours.SGDRegressor(penalty=None, random_state=0).fit(X, y)
    assert sgd.score(X, y) == pytest.approx(model.score(X, y), abs=1e-4)


@needs_reference
def test_as_accurate_as_fit_arrays_on_the_reference_data():
    housing = np.genfromtxt(
        REFERENCE / "real" / "txhousing.csv",
        delimiter=",",
        skip_header=1,
        usecols=(3, 4, 6, 7, 8, 5),
    )
    tables = [housing[~np.isnan(housing).any(axis=1)]]
    tables += [
        np.loadtxt(path, delimiter=",", skiprows=1) for path in (REFERENCE / "traps").glob("*.csv")
    ]
    for name, degree in {"Filip": 10, "Wampler5": 5, "Pontius": 2, "Longley": 1}.items():
        y, *columns = np.loadtxt(REFERENCE / "nist" / f"{name}.csv", delimiter=",", skiprows=1).T
        tables.append(np.column_stack([x**k for x in columns for k in range(1, degree + 1)] + [y]))
    for table in tables:
        X, y = table[:, :-1], table[:, -1]
        with quietly(DEPENDENT, NEARLY_DEPENDENT):
            model, estimator = plumbfit.fit_arrays(X, y), ours.LinearRegression().fit(X, y)
        if model.null_space.size:
            assert_allclose(estimator.predict(X), model.predict(X), rtol=1e-12)
        else:
            assert [estimator.intercept_, *estimator.coef_] == model.coef.tolist()


@pytest.mark.parametrize(
    "estimator", [ours.LinearRegression(), ours.Ridge(2), ours.Ridge(np.array([1.0, 2, 3]))]
)
def test_partial_fit_is_exact(problem, estimator):
    X, Y, w = problem
    whole, running = sklearn.clone(estimator).fit(X, Y, w), sklearn.clone(estimator)
    for rows in np.split(np.arange(120), [1, 5, 70]):
        running = pickle.loads(pickle.dumps(running.partial_fit(X[rows], Y[rows], w[rows])))
    assert_allclose(running.coef_, whole.coef_, rtol=1e-13)


@pytest.mark.parametrize("rate", ["constant", "invscaling"])
def test_sgd_with_eta0_takes_scikit_learns_steps(problem, rate):
    X, Y, w = problem
    params = {
        "eta0": 0.01,
        "learning_rate": rate,
        "shuffle": False,
        "max_iter": 3,
        "tol": None,
        "alpha": 0.1,
    }
    check_same(*(e.fit(X, Y[:, 0], sample_weight=w) for e in both("SGDRegressor", **params)), X)
    check_same(
        *(
            e.partial_fit(X, Y[:, 0]).partial_fit(X, Y[:, 1])
            for e in both("SGDRegressor", **params)
        ),
        X,
    )
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        ours.SGDRegressor(max_iter=1, tol=1e-12).fit(X, Y[:, 0])


@pytest.mark.parametrize(
    "estimator",
    [
        ours.SGDRegressor("huber"),
        ours.SGDRegressor(penalty="l1"),
        ours.SGDRegressor(early_stopping=True),
        ours.SGDRegressor(learning_rate="optimal"),
        ours.SGDRegressor(eta0=5.0, learning_rate="constant"),
        ours.LinearRegression(tol=0.01),
    ],
)
def test_what_is_not_honoured_is_refused(problem, estimator):
    with pytest.raises(plumbfit.InputError):
        estimator.fit(problem[0], problem[1][:, 0])


def test_pipelines_searches_and_routing(cars):
    X, y, w = cars[["mileage", "age"]], cars["price"], cars["age"].to_numpy()
    with sklearn.config_context(enable_metadata_routing=True):
        found = []
        for library in (ours, theirs):
            ridge = (
                library.Ridge()
                .set_fit_request(sample_weight=True)
                .set_score_request(sample_weight=True)
            )
            steps = (
                StandardScaler()
                .set_fit_request(sample_weight=False)
                .set_output(transform="pandas"),
                ridge,
            )
            search = GridSearchCV(make_pipeline(*steps), {"ridge__alpha": ALPHAS}).fit(
                X, y, sample_weight=w
            )
            assert list(search.best_estimator_[-1].feature_names_in_) == ["mileage", "age"]
            grouped = [
                kind(cv=GroupKFold(3)).fit(X / X.std(), y, groups=cars["make"])
                for kind in (library.LassoCV, library.RidgeCV)
            ]
            found.append([search.best_score_, *(model.alpha_ for model in grouped)])
    assert_allclose(*found)


def test_meta_estimators_know_our_classes(problem):
    X, y = problem[0], problem[1][:, 0]
    found = [theirs.RANSACRegressor(e, random_state=0).fit(X, y) for e in both("LinearRegression")]
    assert_allclose(*(model.estimator_.coef_ for model in found))
    assert all(issubclass(getattr(ours, name), getattr(theirs, name)) for name in ours.__all__)


@pytest.mark.parametrize("name", ["Lasso", "ElasticNet", "LassoCV", "ElasticNetCV"])
@pytest.mark.parametrize("options", [{"alphas": 7, "positive": True}, {"alphas": [0.01, 0.3]}])
def test_paths(problem, name, options):
    X, y = problem[0], problem[1][:, 0]
    mine, reference = (e.path(X, y, tol=1e-14, **options) for e in both(name))
    for got, expected in zip(mine, reference, strict=True):
        assert_allclose(got, expected, atol=1e-9, strict=True)
    with pytest.raises(plumbfit.InputError, match="sample_weight"):
        getattr(ours, name).path(X, y, sample_weight=y**2)


@pytest.mark.parametrize("columns", [9, 600])
def test_a_warm_start_saves_sweeps_and_changes_no_answer(rng, columns):
    X = rng.normal(size=(100, columns))
    y = X[:, :5].sum(axis=1) + rng.normal(size=100)
    cold, warm = ours.Lasso(0.1).fit(X, y), ours.Lasso(0.5, warm_start=True).fit(X, -y)
    assert_allclose(warm.set_params(alpha=0.1).fit(X, y).coef_, cold.coef_, atol=1e-12)
    assert warm.fit(X, y).n_iter_ <= 2 < cold.n_iter_


def test_folds_of_one_row_are_pooled(problem):
    X, y = problem[0][:30], problem[1][:30, 0]
    by_folds, left_out = (ours.RidgeCV(ALPHAS, cv=cv).fit(X, y) for cv in (30, None))
    assert by_folds.alpha_ == left_out.alpha_
    assert by_folds.best_score_ == pytest.approx(1 + left_out.best_score_ / y.var())


def test_ridge_reports_by_target_and_names_a_bad_alpha(problem):
    X, Y, _ = problem
    fitted = ours.Ridge(solver="svd").fit(X, Y)
    assert (fitted.solver_, fitted.n_iter_.tolist()) == ("svd", [1, 1, 1])
    for kind in ours.RidgeCV, ours.LassoCV:
        with pytest.raises(ValueError, match=r"alphas\[1\] == -2"):
            kind(alphas=[1, -2]).fit(X, Y[:, 0])
