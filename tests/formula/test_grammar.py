"""Generated formulas, against formulaic's terms and columns."""

import random

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import DEPENDENT, quietly

from plumbfit import InputError, fit
from plumbfit.formula.grammar import parse

FACTORS = [
    "a",
    "b",
    "c",
    "x",
    "z",
    "log(x)",
    "I(z^2 - 1)",
    "poly(w, 2)",
    "C(k)",
    "`my col`",
    "{x*w}",
]


def generated(draw, depth):
    if not depth or draw.random() < 0.15:
        return draw.choice(FACTORS)
    left, right = generated(draw, depth - 1), generated(draw, depth - 1)
    symbol = draw.choice(["+", "+", "+", "-", ":", ":", "*", "/", "%in%", "**"])
    if symbol == "**":
        return f"({left} + {right})**2"
    return f"({left} {symbol} {right})" if draw.random() < 0.4 else f"{left} {symbol} {right}"


def formulas(count, depth):
    draw = random.Random(depth)
    for _ in range(count):
        start, end = draw.choice([("", ""), ("", ""), ("0 + ", ""), ("", " - 1"), ("1 + ", " + 0")])
        yield f"y ~ {start}{generated(draw, depth)}{end}"


def is_refused_on_purpose(error):
    """formulaic takes x:x for x, and has no limit on factors."""
    return any(cause in str(error) for cause in ("times itself", "no terms", "8 factors"))


def test_terms_are_formulaics():
    compared = 0
    for text in formulas(600, 4):
        try:
            ours = parse(text)
            theirs = formulaic.Formula(text.replace("^", "**")).rhs
        except InputError as error:
            assert is_refused_on_purpose(error), text  # noqa: PT017
        except TypeError:  # formulaic cannot nest within no terms
            assert "-" in text
        else:
            terms = [["1"]] * ours.intercept + [[f.name for f in term] for term in ours.terms]
            assert terms == [[factor.expr for factor in term.factors] for term in theirs], text
            compared += 1
    assert compared > 350


def test_columns_are_formulaics(rng):
    rows, compared = 1500, 0
    table = pd.DataFrame({name: rng.random(rows) + 1 for name in ("y", "x", "z", "w", "my col")})
    table = table.assign(
        **{
            name: rng.choice(list("pqr")[:k], rows)
            for name, k in zip("abc", (3, 2, 2), strict=True)
        }
    )
    table["k"] = rng.integers(3, size=rows)
    for text in formulas(120, 3):
        try:
            with quietly(DEPENDENT, "nearly dependent", "takes out a term"):
                model = fit(text, table)
        except InputError as error:
            assert is_refused_on_purpose(error), text  # noqa: PT017
            continue
        X = formulaic.model_matrix(text.replace("^", "**"), table).rhs
        assert model.terms == list(X.columns), text
        assert_allclose(
            X.to_numpy(float) @ np.nan_to_num(model.coef), model.predict(table), atol=1e-5
        )
        compared += 1
    assert compared > 80


@pytest.mark.parametrize(
    "name", ["lambda", "class", "in", "not", "None", "if", "return", "größe", "µ"]
)
def test_any_word_may_name_a_column(name):
    table = {name: [1, 10, 100, 1000], "y": [1, 3, 5, 7]}
    model = fit(f"y ~ log10({name})", table, where=f"{name} > 1 & {name} in [10, 100, 1000]")
    assert (model.terms[1], model.n) == (f"log10({name})", 3)
    assert_allclose(model.coef, [1, 2])


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ x * flag", "Intercept x flag x:flag"),
        ("y ~ x:flag", "Intercept x:flag[False] x:flag[True]"),
        ("y ~ 0 + flag + g", "flag[False] flag[True] g[T.q]"),
        ("y ~ 0 + g + flag", "g[p] g[q] flag"),
        ("y ~ flag / x", "Intercept flag flag[False]:x flag[True]:x"),
        ("y ~ g / flag", "Intercept g[T.q] g[p]:flag g[q]:flag"),
    ],
)
def test_a_flag_has_the_columns_that_r_gives_it(rng, formula, terms):
    table = pd.DataFrame({"y": rng.random(99), "x": rng.random(99), "flag": rng.random(99) < 0.5})
    table["g"] = rng.choice(["p", "q"], 99)
    model = fit(formula, table)
    assert model.terms == terms.split()
    assert_allclose(model.coef, fit(formula, table.astype({"flag": str})).coef)
