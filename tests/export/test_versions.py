"""Every file that a release wrote opens whole."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from oracles import DEPENDENT, SEEN_BEFORE, quietly
from saved_fits import FITS, SAVED, table

from plumbfit import InputError, PlumbfitWarning, load
from plumbfit.export.schema import VERSION, checksum

VERSIONS = range(1, VERSION + 1)


@pytest.fixture
def cars():
    return table()


def opened(version, name):
    return load(SAVED / f"version_{version}_{name}.json")


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", FITS)
def test_a_file_gives_what_it_says_and_saves_again(cars, tmp_path, version, name):
    content, model = (
        json.loads((SAVED / f"version_{version}_{name}.json").read_text()),
        opened(version, name),
    )
    assert (content["version"], content["terms"]) == (version, model.terms)
    assert np.nan_to_num(model.coef).tolist() == content["line"]["coef"][-len(model.terms) :]
    assert (model.n, model.r2) == pytest.approx((240, content["scores"]["r2"]), rel=1e-14)
    model.save(tmp_path / "m.json")
    again = load(tmp_path / "m.json")
    assert (again.to_dict(), again.summary()) == (model.to_dict(), model.summary())
    assert again.to_sql() == model.to_sql()
    assert_array_equal(again.predict(cars), model.predict(cars))


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", [name for name in FITS if name != "flags"])
def test_a_file_predicts_and_updates_as_a_fresh_fit(cars, version, name):
    model = opened(version, name)
    with quietly(DEPENDENT):
        fresh = FITS[name](cars)
    assert model.terms == fresh.terms
    assert_allclose(model.predict(cars), fresh.predict(cars), rtol=1e-9)
    if name not in ("arrays", "no_moments"):
        ends = [m.interval(cars, "confidence")["upper"] for m in (model, fresh)]
        assert_allclose(*ends, rtol=1e-9)
        with quietly(DEPENDENT), pytest.warns(PlumbfitWarning, match=SEEN_BEFORE):
            assert_allclose(model.update(cars).predict(cars), fresh.predict(cars), rtol=1e-9)


def test_in_version_1_a_flag_is_a_number(cars):
    X = np.column_stack([cars.old, cars.mileage * (cars.doors > 2)]).astype(float)
    model, theirs = opened(1, "flags"), sm.OLS(cars.price, X).fit()
    assert_allclose([model.coef, model.se], [theirs.params, theirs.bse], rtol=1e-9)
    assert_allclose(model.predict(cars), theirs.fittedvalues, rtol=1e-9)
    both = sm.OLS(pd.concat([cars.price, cars.price[:99]]), np.vstack([X, X[:99]])).fit()
    assert_allclose(model.update(cars[:99]).coef, both.params, rtol=1e-9)


def test_in_version_1_the_later_of_dependent_columns_goes(cars):
    columns = [cars.origin == "south", cars.make == "Birch", cars.make == "Cedar", cars.age]
    X = sm.add_constant(np.column_stack(columns).astype(float))
    theirs = sm.OLS(cars.price, X).fit(cov_type="cluster", cov_kwds={"groups": cars.dealer})
    model = opened(1, "dependent")
    expected = np.insert([theirs.params, theirs.bse], 4, np.nan, axis=1)
    assert_allclose([model.coef, model.se], expected, rtol=1e-9)


def test_moments_from_version_1_are_checked_when_saved_again(tmp_path):
    content = json.loads((SAVED / "version_1_levels.json").read_text())
    heading = {name: content.pop(name) for name in ("format", "version", "checksum")}
    content["inputs"]["counts"][-1] = 1
    (path := tmp_path / "m.json").write_text(
        json.dumps(content | heading | {"checksum": checksum(content)})
    )
    with pytest.raises(InputError, match=r"C\(doors\) = \d has only one or two rows"):
        load(path).save(path)


def test_a_flag_from_version_1_does_not_merge_and_says_what_to_do(cars):
    with quietly(DEPENDENT), pytest.raises(InputError, match="Call update on that one"):
        opened(1, "flags") + FITS["flags"](cars)
