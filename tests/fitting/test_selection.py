import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose
from oracles import REFERENCE
from scipy import stats

import plumbfit
from plumbfit import InputError, PlumbfitWarning, UnavailableError, fit, select

MIXED = "y ~ a * g + b * c + h + a:b"


def numbers(rng, rows, width, coef):
    X = rng.standard_normal((rows, width)) @ (np.eye(width) + 0.3 * rng.random((width, width)))
    data = pd.DataFrame(X).add_prefix("x")
    return data.assign(y=X @ coef + rng.standard_normal(rows))


def mixed(seed, rows=150):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.standard_normal((rows, 3)), columns=list("abc"))
    data["g"], data["h"] = rng.choice(list("pqr"), rows), rng.choice(list("stuvw"), rows)
    signal = data.b * data.c + 0.4 * data.a * (data.g == "q") + 0.5 * (data.h == "t")
    return data.assign(y=signal + rng.standard_normal(rows), w=rng.random(rows) + 0.1)


class Exhaustive:
    """Any subset, by NumPy's least squares on formulaic's columns."""

    def __init__(self, formula, data, price=None, weights=None):
        y, X = model_matrix(formula, data)
        roots = np.ones(len(X)) if weights is None else np.sqrt(data[weights].to_numpy())
        self.X, self.y = X.to_numpy() * roots[:, None], y.to_numpy()[:, 0] * roots
        self.columns = {str(term): places for term, places in X.model_spec.term_indices.items()}
        self.ones, self.price = self.columns.pop("1", []), price or np.log(len(X))

    def is_whole(self, terms):
        parts = {p for p in self.columns for t in terms if {*p.split(":")} < {*t.split(":")}}
        return parts <= set(terms)

    def solve(self, terms):
        places = self.ones + [k for term in terms for k in self.columns[term]]
        coef = np.zeros(self.X.shape[1])
        coef[places], _, rank, _ = np.linalg.lstsq(self.X[:, places], self.y, rcond=1e-10)
        return coef, rank

    def rss(self, terms):
        return np.square(self.y - self.X @ self.solve(terms)[0]).sum()

    def score(self, terms):
        return len(self.y) * np.log(self.rss(terms)) + self.price * self.solve(terms)[1]

    def least(self, subsets):
        return set(min(filter(self.is_whole, subsets), key=self.score))

    def path(self, method):
        sizes, terms = range(1, len(self.columns) + 1), set(self.columns)
        if method == "best":
            return [self.least(itertools.combinations(terms, size)) for size in sizes]
        path = [set() if method == "forward" else terms]
        for _ in sizes:
            movable = terms - path[-1] if method == "forward" else path[-1]
            path.append(self.least([path[-1] ^ {term} for term in movable]))
        return path[1:] if method == "forward" else path[-2::-1]


@pytest.mark.needs_reference
def test_hitters_as_in_leaps():
    expected = json.loads((REFERENCE / "effects/expected.json").read_text())["hitters"]
    found = select(expected["formula"], REFERENCE / "effects/hitters.csv")
    assert found.table.columns == ["size", "terms", "rss", "bic"]
    assert_allclose(found.table["rss"], expected["best_rss_by_size"], rtol=1e-12)
    names = [term.replace("[T.", "").removesuffix("]") for term in found.model.terms[1:]]
    assert names == expected["best_by_bic"]


@pytest.mark.parametrize("coef", [np.ones(15), np.zeros(15), np.arange(15) % 3 - 1.0])
def test_fifteen_columns_as_by_exhaustive_search(rng, coef):
    data = numbers(rng, 60, 15, coef)
    gram, table = np.cov(data.T) * 59, select("y ~ .", data).table
    for size, terms, rss, _ in table.rows():
        subsets = np.array(list(itertools.combinations(range(15), size)))
        pulls = gram[subsets, -1]
        slopes = np.linalg.solve(gram[subsets[:, :, None], subsets[:, None]], pulls[..., None])
        sums = gram[-1, -1] - (slopes[..., 0] * pulls).sum(axis=1)
        assert terms == [f"x{j}" for j in subsets[sums.argmin()]]
        assert rss == pytest.approx(sums.min(), rel=1e-10)


@pytest.mark.parametrize("method", ["best", "forward", "backward"])
@pytest.mark.parametrize(
    ("seed", "formula", "criterion", "weights"),
    [(0, MIXED, "bic", None), (1, MIXED, "aic", "w"), (2, "y ~ 0 + h + a + b * c", "aic", None)],
)
def test_categories_move_whole_and_interactions_need_their_parts(
    method, seed, formula, criterion, weights
):
    data = mixed(seed)
    oracle = Exhaustive(formula, data, 2 if criterion == "aic" else None, weights)
    found, path = select(formula, data, method, criterion, weights=weights), oracle.path(method)
    assert list(map(set, found.table["terms"].to_list())) == path
    assert_allclose(found.table["rss"], list(map(oracle.rss, path)), rtol=1e-11)
    start = "y ~ 0 + " if "0 +" in formula else "y ~ "
    fits = [fit(start + " + ".join(t), data, weights=weights) for t in found.table["terms"]]
    assert_allclose(found.table[criterion], [getattr(m, criterion) for m in fits], rtol=1e-12)
    winner = min(fits, key=lambda model: getattr(model, criterion))
    assert found.model.params == pytest.approx(winner.params, rel=1e-12)


@pytest.mark.parametrize("method", ["best", "forward", "backward"])
@pytest.mark.parametrize("seed", range(3))
def test_dependent_columns_and_empty_cells(method, seed):
    data = mixed(seed).query("g != 'q' or h != 't'")
    data = data.assign(s=data.a + data.b, flat=3.0, of_h=(data.h == "u") * 2.0)
    data["y"] += data.s + data.of_h
    formula = "y ~ flat + a + b + s + of_h + g * h"
    found, oracle = select(formula, data, method), Exhaustive(formula, data)
    path = found.table["terms"].to_list()
    assert_allclose(found.table["rss"], list(map(oracle.rss, path)), rtol=1e-10)
    if method == "best":
        assert_allclose(*([*map(oracle.score, p)] for p in (path, oracle.path(method))), rtol=1e-11)
    assert np.isfinite(found.model.coef).all()


def test_far_columns_and_a_perfect_fit(rng):
    data = pd.DataFrame(rng.integers(0, 100, (50, 5))).add_prefix("x")
    far = (data + 10**12).assign(y=data.x1 - 2 * data.x3)
    for criterion in ("bic", "cv"):
        assert select("y ~ .", far, criterion=criterion).model.terms == ["Intercept", "x1", "x3"]


def test_noise_gets_no_terms(rng):
    assert select("y ~ .", numbers(rng, 2000, 4, np.zeros(4))).model.terms == ["Intercept"]


@pytest.mark.parametrize("method", ["best", "forward"])
def test_cross_validation_searches_afresh_in_each_fold(method):
    data, formula = mixed(3), "y ~ a + g + b * c"
    whole, errors = Exhaustive(formula, data), 0
    for fold in range(3):
        held = np.arange(len(data)) % 3 == fold
        train = Exhaustive(formula, data[~held], price=2)
        coef = np.array([train.solve(terms)[0] for terms in train.path(method)])
        errors += np.square(whole.y[held] - coef @ whole.X[held].T).sum(axis=1)
    found = select(formula, iter([data[:70], data[70:]]), method, "cv", folds=3)
    assert_allclose(found.table["cv"], errors / len(data), rtol=1e-10)
    assert len(found.model.terms) == whole.solve(found.table["terms"][int(errors.argmin())])[1]


def test_past_its_branches_the_winner_is_still_the_best(rng):
    data = numbers(rng, 300, 14, np.arange(14) < 11)
    with pytest.warns(PlumbfitWarning, match="only the best that were found"):
        hurried = select("y ~ .", data, max_branches=10)
    assert hurried.model.params == select("y ~ .", data).model.params


def test_the_model_needs_only_its_own_columns_and_keeps_the_common_rows(tmp_path):
    data = mixed(4).rename(columns={"b": "b b"})
    data.loc[:9, "a"] = np.nan
    data["y"] = data["b b"] ** 2 + 3 * data.c + 2 * (data.g == "q") + 0.1 * data.w
    formula = "{y + 1} ~ a + h + poly(`b b`, 2) + {c * 2} + C(g) + scale(a)"
    with pytest.warns(PlumbfitWarning, match="Dropped 10 rows"):
        model = select(formula, data).model
    model.save(tmp_path / "m.json")
    expected = fit("I(y + 1) ~ poly(`b b`, 2) + c + g", data[10:]).predict(data)
    for each in (model, plumbfit.load(tmp_path / "m.json")):
        assert (each.n, each.n_dropped) == (140, 10)
        assert_allclose(each.predict(data[["b b", "c", "g"]]), expected, rtol=1e-10)


@pytest.mark.parametrize("criterion", ["bic", "cv"])
@pytest.mark.parametrize(
    ("needed", "spare"),
    [
        ("lag(a) + ns(b, df=3)", "bs(c, df=4) + lag(c)"),
        ("C(g, contr.sum) * b", "C(h, contr.sum) + cut(c, [-9, 0, 9])"),
        ("d:C(g, contr.treatment('q'))", "c"),
        ("b:C(g, contr.treatment('q'))", "c"),
        ("b + offset(3 * a)", "c + h"),
        ("f * b", "f:c + c"),
    ],
)
@pytest.mark.filterwarnings("ignore:Dropped 1 row")
def test_every_kind_of_term_is_as_in_its_own_fit(tmp_path, needed, spare, criterion):
    data = mixed(5).assign(t=np.arange(150), d=np.arange(150) % 2, f=np.arange(150) % 3 == 0)
    design = fit(f"y ~ {needed}", data, order="t").design(data).to_numpy()
    data["y"] = np.nan_to_num(design) @ np.arange(1.0, design.shape[1] + 1)
    data["y"] += 3 * data.a if "offset" in needed else 0
    model = select(f"y ~ {spare} + {needed}", data, criterion=criterion, order="t").model
    model.save(tmp_path / "m.json", moments=True)
    expected = fit(f"y ~ {needed}", data, order="t")
    for each in (model, plumbfit.load(tmp_path / "m.json")):
        assert each.params == pytest.approx(expected.params, rel=1e-10)
        assert_allclose(each.predict(data), expected.predict(data), rtol=1e-10)


def test_the_chosen_model_withholds_p_values_everywhere(tmp_path):
    data, other = mixed(0), mixed(1)
    model = select("y ~ a + b * c", data).model
    model.save(tmp_path / "m.json")
    plain = fit("y ~ a + b * c", other)
    for each in (
        model,
        plumbfit.load(tmp_path / "m.json"),
        pickle.loads(pickle.dumps(model)),
        model.with_cov("classical"),
        model.update(other),
        plain + model,
    ):
        for figure in ("p", "se", "f_p"):
            with pytest.raises(UnavailableError, match="selected on these same rows"):
                getattr(each, figure)
        with pytest.raises(UnavailableError, match="selected"):
            each.test("b")
        with pytest.raises(UnavailableError, match="selected"):
            each.with_cov("HC1", data)
        with pytest.raises(UnavailableError, match="selected"):
            each.anova()
        with pytest.raises(UnavailableError, match="selected"):
            plumbfit.anova(fit("y ~ a", data), each)
        assert each.table().columns == ["term", "coef"]
        assert each.to_dict()["p"] is None
        assert "selected" in each.summary()
    assert model.bic == pytest.approx(fit("y ~ a + b * c", data).bic)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(y * 1e-200) ~ a", {"criterion": "cv"}, "Change its units"),
        ("y ~ a + b | g", {}, "Absorbed effects"),
        ("y ~ a | b ~ c", {}, "instruments"),
        ("y ~ 1", {}, "no terms to choose"),
        ("y ~ 0 + g + h", {}, "columns of h depend"),
        ("y ~ a", {"folds": 3}, "goes with"),
        ("y ~ a", {"method": "both"}, "must be one of"),
        ("y ~ a + C(w)", {"criterion": "aic"}, "exactly"),
        ("y ~ (a + b + c + g + h + w)**6", {}, "limit for best subsets"),
    ],
)
@pytest.mark.filterwarnings("ignore::plumbfit.PlumbfitWarning")
def test_bad_requests_to_select(formula, options, message):
    with pytest.raises(InputError, match=message):
        select(formula, mixed(0, rows=20), **options)


def test_prediction_intervals_pay_for_the_columns_that_were_tried(rng, tmp_path):
    X = rng.standard_normal((40, 12))
    table = pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] + rng.standard_normal(40))
    found = select("y ~ .", table, "forward")
    plain = fit(found.formula, table)
    design, spare = plain.design(table).to_numpy(), 40 - 13
    rss, leverage = np.sum(plain.residuals(table) ** 2), np.diag(design @ np.linalg.pinv(design))
    half = stats.t.ppf(0.975, spare) * np.sqrt(rss / spare + rss / plain.df_resid * leverage)
    found.model.save(tmp_path / "model.json")
    for model in (found.model, plumbfit.load(tmp_path / "model.json")):
        assert_allclose(model.interval(table)["upper"], plain.predict(table) + half)
    with pytest.raises(UnavailableError, match="were selected"):
        select("y ~ .", table[:12], "forward", "cv").model.interval(table)
