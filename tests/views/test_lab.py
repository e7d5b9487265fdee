"""What the lab draws, read back from a browser and compared with the fit's own numbers."""

import re

import numpy as np
import pytest
from browsers import WIDTHS, label_faults
from numpy.testing import assert_allclose
from oracles import CARS, DEPENDENT, quietly
from test_learning import resize
from test_pages import data_of

import plumbfit

GD, SGD, OWN = "Gradient descent", "SGD, shuffled", "Your own line"


@pytest.fixture(scope="module")
def cars_page():
    return plumbfit.lab("price ~ age", CARS)


def traces(tab, plot):
    """The x and y of each named trace."""
    found = tab.evaluate(
        "(id) => element(id)._fullData.map(({name, x, y}) => [name, [[...x], [...y]]])", plot
    )
    return {name: np.array(points, float) for name, points in found}


def ranges(tab, plot):
    return np.array(tab.evaluate("(id) => axesOf(id).map((axis) => axis.range)", plot))


def table_row(tab, key):
    """The MSE and the coefficients."""
    cells = tab.locator(f"#row-{key} td").evaluate_all(
        "(cells) => cells.map((cell) => cell.firstElementChild?.value ?? cell.textContent)"
    )
    return np.array([cell.replace("−", "-") for cell in cells], float)


def set_rate(tab, rate):
    tab.fill("#rate", str(tab.evaluate("scaling().rates").index(rate)))


def drag(tab, grip, right, down):
    tab.hover(grip)
    box = tab.locator(grip).bounding_box()
    tab.mouse.down()
    tab.mouse.move(box["x"] + box["width"] / 2 + right, box["y"] + box["height"] / 2 + down)
    tab.mouse.up()


def test_diverging_sgd_flies_off(opened, cars_page):
    for runs in data_of(cars_page)["scalings"]["standardised"]["descents"][9:]:
        for sgd in (runs["shuffle"], runs["uniform"]):
            assert sgd["verdict"] == "diverges"
            assert sgd["mse"][-1] > 1e6 * sgd["mse"][0]
    with opened(cars_page.html) as tab:
        for rate in (0.7, 3):
            set_rate(tab, rate)
            for plot, scale in (("landscape", np.asarray), ("curves", np.log10)):
                x, y = traces(tab, plot)[f"{SGD} left the plot"][:, -1]
                assert np.isclose(ranges(tab, plot), [[x], [scale(y)]]).any()
            assert_allclose(scale(y), ranges(tab, "curves")[1, 1])  # by the top
            assert table_row(tab, "shuffle")[0] > 1e15
            assert "SGD diverges: above a rate of 0.237" in tab.inner_text("#why")


def test_bounded_sgd_hovers_within_the_window(opened, four_rows):
    with opened(plumbfit.lab("y ~ x1", four_rows).html) as tab:
        tab.click("[value=raw]")
        for rate in (tab.evaluate("scaling().rates[element('rate').value]"), 0.114):
            set_rate(tab, rate)
            path, (low, high) = traces(tab, "landscape")[SGD], ranges(tab, "landscape").T
            assert tab.inner_text("#row-shuffle em") == "hovers"
            assert path.shape == (2, 1 + 4 * 36)
            assert ((low < path.T) & (high > path.T)).all()
            assert len(traces(tab, "curves")[SGD].T) == 1 + 4 * 36
        x, y, mse = tab.evaluate(
            "['x', 'y', 'customdata'].map((k) => element('landscape').data[0][k])"
        )
        assert_allclose([x[::60], y[::60]], np.c_[low, high])
        assert_allclose(mse, plumbfit.objective("y ~ x1", four_rows)(np.dstack(np.meshgrid(x, y))))


def test_with_two_slopes_the_line_agrees_with_the_table(opened, cars):
    formula = "price ~ age + mileage"
    with opened(plumbfit.lab(formula, cars, terms=["age", "mileage"]).html) as tab:
        tab.click("[value=raw]")
        (x, y), (_, age, mileage) = traces(tab, "rows")[GD], table_row(tab, "gd")
        assert abs(age) < 1
        assert_allclose(np.diff(y) / np.diff(x), age, atol=1e-3)
        level = plumbfit.fit(formula, cars).coef[0] + mileage * cars.mileage.mean()
        assert_allclose(y, level + age * x, 1e-4)

        drag(tab, "#grip-point", 20, 20)
        ends, mse = traces(tab, "rows")["residuals"][1], table_row(tab, "own")[0]
        assert_allclose(np.mean((ends[1::3] - ends[::3]) ** 2), mse, 1e-4)


def test_resetting_the_axes_gives_the_present_ones(opened, cars_page):
    with opened(cars_page.html) as tab:
        standardised = ranges(tab, "landscape")
        tab.click("[value=raw]")
        raw = ranges(tab, "landscape")
        tab.evaluate("Plotly.relayout('landscape', {'xaxis.range': [0, 1]}).then(() => 0)")
        tab.hover("#landscape")
        tab.click("#landscape [data-title='Reset axes']")
        assert_allclose(ranges(tab, "landscape"), raw)
        assert not np.allclose(raw, standardised)


def test_keys_do_what_the_legend_says_after_a_click(opened, cars_page):
    controls = (
        "() => [...document.querySelectorAll('input:not(#time)')].map((c) => c.checked + c.value)"
    )
    with opened(cars_page.html) as tab:
        for control in ("#reset", "#show-grid", "[value=raw]", "#rate"):
            tab.keyboard.press("Home")
            tab.click(control)
            tab.keyboard.press("ArrowRight")
            assert tab.inner_text("#epoch") == f"{1 / 240:.3g}"
            tab.click(control)
            before = tab.evaluate(controls)
            tab.keyboard.press("Space")
            assert tab.inner_text("#play") == "Pause"
            assert tab.evaluate(controls) == before
            tab.keyboard.press("Space")
        tab.focus("#time")
        tab.keyboard.press("Tab")
        rate = int(tab.input_value("#rate"))
        tab.keyboard.press("ArrowRight")
        assert int(tab.input_value("#rate")) == rate + 1


def test_the_opening_table_can_be_checked_by_hand(opened, cars_page, cars):
    with opened(cars_page.html) as tab:
        assert tab.locator(".term").all_inner_texts() == ["Intercept", "age, standardised"]
        stated = re.search(r"age is \(age - (\S+)\) / (\S+)\.", tab.inner_text("#scaling-note"))
        mean, scale = map(float, stated.groups())
        assert_allclose([mean, scale], [cars.age.mean(), cars.age.std(ddof=0)], 1e-6)
        by_hand = np.polyfit((cars.age - mean) / scale, cars.price, 1)
        assert_allclose(table_row(tab, "target")[1:], by_hand[::-1], 1e-4)
        tab.keyboard.press("s")
        assert tab.locator(".term").all_inner_texts() == ["Intercept", "age"]


def test_the_note_on_minimisers_agrees_with_the_plot(opened, rng):
    celsius = rng.uniform(0, 30, 50)
    table = {"c": celsius, "f": 1.8 * celsius + 32, "y": 3 * celsius + rng.standard_normal(50)}
    with quietly(DEPENDENT):
        page = plumbfit.lab("y ~ c + f", table, terms=["c", "f"])
    with opened(page.html) as tab:
        assert "every point of the valley" in (text := tab.inner_text("main"))
        assert "only one" not in text
        slope = np.polyfit(celsius, table["y"], 1)[0]
        valley = traces(tab, "landscape")["valley of optima"]
        assert_allclose(valley.sum(axis=0), slope * celsius.std())
        x, y = traces(tab, "rows")[GD]
        assert_allclose(np.diff(y) / np.diff(x), slope, 1e-2)
        tab.keyboard.press("s")
        assert "only one in this slice" in tab.inner_text("main")
        assert "optimum" in traces(tab, "landscape")


def test_a_phone_shows_the_slider_with_the_curves_and_the_first_epoch(opened, rng):
    x, noise = rng.standard_normal((2, 200_000))
    y = 2 + x + noise
    with opened(plumbfit.lab(x, y).html, width=390) as tab:
        tab.locator("#curves").evaluate("(plot) => plot.scrollIntoView({block: 'end'})")
        rate, curves = (tab.locator(name).bounding_box() for name in ("#rate", "#curves"))
        assert 0 < rate["y"] < curves["y"] - 40 < 801 - curves["height"]
        drawn, (left, _) = traces(tab, "curves"), 10 ** ranges(tab, "curves")[0]
        start = np.mean(y**2) - plumbfit.fit_arrays(x, y).mse
        for epochs, excess in (drawn[GD], drawn[SGD]):
            assert epochs[0] > left
            assert_allclose(excess[0], start, 1e-3)
        assert_allclose(epochs[1:4], np.arange(1, 4) / 200_000)
        assert not label_faults(tab)


def test_ones_own_line(opened, cars_page, cars):
    def check():
        drawn = traces(tab, "rows")
        (x, y), (at, ends) = drawn[OWN], drawn["residuals"]
        slope, intercept = np.polyfit(x, y, 1)
        assert_allclose([at[::3], ends[1::3]], [cars.age, cars.price])
        assert_allclose(ends[::3], intercept + slope * cars.age)
        mse = np.mean((cars.price - intercept - slope * cars.age) ** 2)
        assert_allclose(table_row(tab, "own"), [mse, intercept, slope], 1e-4)
        return mse, y

    with opened(cars_page.html) as tab:
        tab.click("[value=raw]")
        assert not tab.locator(".grip.outside").count()
        other = tab.locator("#grip-1").bounding_box()
        drag(tab, "#grip-0", 0, -30)
        mse, (left, right) = check()
        assert left > right
        assert tab.locator("#grip-1").bounding_box() == pytest.approx(other, abs=0.1)
        point = tab.locator("#grip-point").bounding_box()
        drag(tab, "#grip-point", 12, 20)
        assert tab.locator("#grip-point").bounding_box()["y"] == pytest.approx(
            point["y"] + 20, abs=1
        )
        assert check()[0] != mse
        tab.fill("#row-own [data-term='1']", "-1000")
        mse, heights = check()
        assert table_row(tab, "own")[2] == -1000
        tab.click("[value=standardised]")
        assert_allclose(traces(tab, "rows")[OWN][1], heights)
        assert_allclose(table_row(tab, "own")[::2], [mse, -1000 * cars.age.std(ddof=0)], 1e-4)


def test_no_label_of_the_lab_is_clipped_or_overlaps(opened, cars):
    long = "years_since_first_registration"
    page = plumbfit.lab(
        f"price ~ mileage + {long}", cars.assign(**{long: cars.age}), terms=["mileage", long]
    )
    overflowing = """() => [...document.querySelectorAll("td, th, figcaption, .marks")]
        .filter((box) => box.scrollWidth > box.clientWidth + 9).map((box) => box.textContent)"""
    with opened(page.html) as tab:
        for width in WIDTHS:
            resize(tab, width)
            for rate in ("13", "5"):
                tab.fill("#rate", rate)
                assert not label_faults(tab) + tab.evaluate(overflowing), width
                tab.keyboard.press("s")


def test_arrays_give_the_formulas_lab(four_rows):
    X, y = np.c_[np.ones(4), four_rows["x1"]], four_rows["y"]
    arrays, formula = (data_of(plumbfit.lab(*given)) for given in ((X, y), ("y ~ x1", four_rows)))
    assert arrays["scalings"] == formula["scalings"]


def test_held_terms_and_weights_are_stated(cars):
    cars["w"] = 1 + cars.index % 3
    page = plumbfit.lab("price ~ age + mileage", cars, weights="w")
    X, root = np.c_[np.ones(len(cars)), cars.age, cars.mileage], np.sqrt(cars.w.to_numpy())
    slope = np.linalg.lstsq(X * root[:, None], cars.price * root)[0][2]
    held = float(re.search(r"The held terms add (\S+) on average", page.html)[1])
    assert_allclose(held, slope * np.average(cars.mileage, weights=cars.w), 1e-6)
    standardised = data_of(page)["scalings"]["standardised"]
    assert "at the mean, less what the held terms add" in standardised["note"]
    mean = np.average(cars.price, weights=cars.w)
    assert_allclose(standardised["target"]["coef"][0], mean - held, 1e-6)
    assert "Every MSE and mean is weighted" in page.html
