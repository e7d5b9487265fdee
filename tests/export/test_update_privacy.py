"""An update neither reveals a row nor loses the moments."""

import json

import pytest
from numpy.testing import assert_allclose
from oracles import DEPENDENT, quietly
from staff_records import (
    AGE,
    LARGE,
    ROW,
    SALARY,
    SMALL,
    saved_sums,
    staff,
)

from plumbfit import InputError, PlumbfitWarning, fit, load


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def check_stops(model, path, cause):
    before = path.read_bytes()
    with pytest.raises(InputError, match=cause + r".*moments=True \(--moments\).*moments=False"):
        model.save(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("n", [SMALL, LARGE])
@pytest.mark.parametrize("level", ["a", "z"])
def test_an_update_stops_at_a_lone_level_until_it_has_company(rng, path, n, level):
    fit("salary ~ age + team", staff(rng, SMALL)).save(path)
    new = staff(rng, n)
    new.loc[ROW, "team"] = level
    updated = load(path).update(new)
    check_stops(updated, path, f"team = '{level}'")
    check_stops(load(path) + fit("salary ~ age + team", new), path, f"team = '{level}'")
    updated.update(staff(rng, 3).dropna()[:2].assign(team=level)).save(path)
    assert load(path).n == SMALL + n + 2


@pytest.mark.parametrize("n", [SMALL, LARGE])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("early", [True, False])
def test_an_update_stops_at_a_value_that_a_power_singles_out(rng, path, n, weights, early):
    plain, odd = staff(rng, n), staff(rng, n)
    odd.loc[ROW, "kids"] = 2
    plain["team"] = plain.team.replace("b", "a")  # so that the baseline changes
    path.write_text("before")
    with quietly(DEPENDENT):
        model = fit("salary ~ kids + I(kids**2) + team", odd if early else plain, weights=weights)
    if not early:
        model.save(path)
        model = load(path)
    check_stops(model.update(plain if early else odd), path, "kids")


def test_an_update_of_a_row_or_two_would_show_in_the_difference_of_two_files(rng, path):
    table = staff(rng, SMALL)
    fit("salary ~ age", table[10:]).save(path)
    before, loaded = saved_sums(path), load(path)
    check_stops(loaded.update(table[ROW : ROW + 1]), path, "1 new row")
    check_stops(loaded.update(table[:1]).update(table[1:2]), path, "2 new rows")
    loaded.update(table[:1]).update(table[1:3]).save(path)
    loaded.update(table[ROW : ROW + 1]).save(path, moments=True)
    assert_allclose((saved_sums(path) - before)[0], [1, AGE, SALARY])


def test_consent_is_remembered_and_only_when_it_was_given(rng, path):
    table, formula = staff(rng, SMALL), "salary ~ age + team"
    lone = table[:1].assign(team="z")
    fit(formula, table).save(path, moments=True)
    for _ in range(2):
        load(path).update(lone.assign(age=rng.random())).save(path)
    trusted = load(path)
    assert trusted.n == SMALL + 2
    check_stops(trusted + fit(formula, table[:50]), path, "team = 'z'")
    trusted.save(path, moments=False)
    assert json.loads(path.read_text())["moments"] is None


def test_no_fingerprint_is_saved_against_which_to_guess_a_row(rng, path):
    table = staff(rng, SMALL)
    fit("salary ~ age", table[10:]).update(table[:2]).update(table[2:10]).save(path)
    assert len(json.loads(path.read_text())["moments"]["fingerprints"]) == 2
    load(path).update(table[:2])
    with pytest.warns(PlumbfitWarning, match="seen these"):
        load(path).update(table[2:10])


def test_a_model_remembers_that_it_was_saved(rng, path):
    table = staff(rng, SMALL)
    first = fit("salary ~ age", table[60:])
    second = first.update(table[:1])
    first.save(path)
    check_stops(second, path, "1 new row")
    third = load(path).update(table[1:50])
    third.save(path)
    check_stops(third.update(table[50:51]).update(table[51:52]), path, "2 new rows")
    check_stops(third + fit("salary ~ age", table[50:52]), path, "2 new rows")
    fit("salary ~ age", table[1:]).update(table[:1]).save(path)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("column", "common", "rare"),
    [("team", "c", "b"), ("team", "c", "d"), ("kids", 0, 1), ("kids", 1, 0)],
)
def test_a_row_that_is_alone_in_its_update(rng, path, column, common, rare, weights):
    fit("salary ~ age + team + kids", staff(rng, SMALL), weights=weights).save(path)
    batch = staff(rng, 60).assign(**{column: common})
    batch.loc[0, column] = rare
    check_stops(load(path).update(batch), path, "by just one or two rows")
    batch.loc[:2, column] = rare
    load(path).update(batch).save(path)
    assert load(path).n == SMALL + 60


def test_an_update_that_where_empties_says_so(rng):
    table = staff(rng, SMALL)
    model = fit("salary ~ age", table, where="age < 40")
    with pytest.warns(PlumbfitWarning, match="added no rows.*where"):
        assert model.update(table[table.age > 50]).n == model.n
