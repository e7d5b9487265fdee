"""Every figure that R's lm and sandwich give on public data sets."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import DEPENDENT, DROPPED, REFERENCE, quietly, reference_cases

import plumbfit

CASES = reference_cases("real/expected.json")
FEW_CLUSTERS = {
    "used_cars_log_price": [
        "Cylinder",
        "Make[T.Cadillac]",
        "Make[T.Chevy]",
        "Make[T.Saab]",
        "Make[T.Saturn]",
        "Make[T.Pontiac]",
        "Body[T.hatchback]",
        "Body[T.wagon]",
    ]
}
READERS = {
    "path": str,
    "pandas": pd.read_csv,
    "polars": lambda path: pl.read_csv(path, infer_schema_length=None),
    "arrow": lambda path: pl.read_csv(path, infer_schema_length=None).to_arrow(),
}


def check(got, expected):
    assert_allclose(got, np.array(expected, float), rtol=1e-7, atol=1e-300)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(("name", "case"), CASES)
def test_figures(name, case, reader):
    data = READERS[reader](REFERENCE / "real" / case["data"])

    def fit(**options):
        with quietly(DEPENDENT, DROPPED, "No standard error is given"):
            return plumbfit.fit(case["formula"], data, weights=case["weights"], **options)

    model = fit()
    assert model.terms == case["terms"]
    for figure in (
        "coef",
        "se",
        "t",
        "p",
        "n",
        "rank",
        "df_resid",
        "sigma",
        "r2",
        "adj_r2",
        "f",
        "f_p",
        "loglik",
        "aic",
        "bic",
    ):
        check(getattr(model, figure), case[figure])
    for k in range(4):
        check(fit(cov=f"HC{k}").se, case[f"se_hc{k}"])
    if case["cluster"]:
        expected = np.where(
            np.isin(model.terms, FEW_CLUSTERS.get(name, [])), None, case["se_cluster"]
        )
        check(fit(cov=plumbfit.Cluster(case["cluster"])).se, expected)
    if case["newey_west_lag"]:
        check(fit(cov=plumbfit.NeweyWest(case["newey_west_lag"])).se, case["se_newey_west"])
    rows, diagnostics = case["first_rows"], model.diagnostics(data)
    for figure in ("leverage", "cooks_distance"):
        check(diagnostics[figure][rows], case[figure])
    check(model.predict(data)[rows[:3]], case["fitted"])
    check(model.score(data), case["r2"])
    for kind, prefix in (("confidence", "conf"), ("prediction", "pred")):
        interval = model.interval(data, kind, noise="even")
        assert not interval["extrapolated"][rows].any()
        for end in ("lower", "upper"):
            check(interval[end][rows[:3]], case[f"{prefix}_{end}"])


@pytest.mark.parametrize(("solver", "within"), [("gd", 1e-8), ("sgd", 0.01)])
@pytest.mark.parametrize(("name", "case"), CASES)
def test_iterative_defaults(name, case, solver, within):
    with quietly(DEPENDENT, DROPPED):
        exact, model = (
            plumbfit.fit(
                case["formula"],
                REFERENCE / "real" / case["data"],
                weights=case["weights"],
                solver=method,
            )
            for method in ("auto", solver)
        )
    assert model.converged
    assert model.mse == pytest.approx(exact.mse, rel=within)
    assert np.isnan(model.coef).tolist() == case["aliased"]


@pytest.mark.parametrize(("solver", "within"), [("gd", 1e-8), ("sgd", 0.01)])
@pytest.mark.parametrize(("name", "case"), reference_cases("traps/expected.json"))
def test_iterative_defaults_on_traps(name, case, solver, within):
    with quietly(DEPENDENT):
        exact, model = (
            plumbfit.fit(
                case["formula"],
                REFERENCE / "traps" / f"{name}.csv",
                weights=case["weights"],
                solver=method,
            )
            for method in ("auto", solver)
        )
    assert model.converged
    assert model.mse == pytest.approx(exact.mse, rel=within)
