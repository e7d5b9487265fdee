import json
import re
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import CARS, DEPENDENT, DROPPED, UNCONVERGED, quietly
from plotly.offline import get_plotlyjs
from typer.testing import CliRunner

import plumbfit
from plumbfit.cli.main import app
from plumbfit.solvers import SGD

SCRIPT, LINK, TEMPLATE = "</script><b>x", "<a href='#x'>y</a>", "%{y} $a$ &amp;"


def data_of(page):
    return json.loads(re.search('type="application/json">(.*?)</script>', page.html)[1])


def own_part(page):
    return page.html.replace(get_plotlyjs(), "")


@pytest.fixture(scope="module")
def cars_lab():
    return plumbfit.lab("price ~ age", CARS)


def drawn(tab):
    """The shapes in each of the lab's panels."""
    return tab.evaluate(
        """() => new Promise(requestAnimationFrame).then(() =>
            [...document.querySelectorAll(".plot")].map((plot) =>
                [...plot.querySelectorAll(".scatterlayer path")]
                    .map((p) => p.getAttribute("d") + p.getAttribute("transform")).join()))"""
    )


def test_each_control_changes_what_is_drawn(opened, cars_lab):
    with opened(cars_lab.html) as tab:
        actions = [
            (tab.click, "#reset"),
            *[(tab.click, "#step")] * 2,
            (tab.click, "#back"),
            (tab.fill, "#time", "40"),
            (tab.fill, "#rate", "2"),
            *[
                (tab.click, f"#show-{key}")
                for key in ("gd", "shuffle", "uniform", "grid", "random")
            ],
            (tab.click, "[value=raw]"),
            *[
                (tab.keyboard.press, key)
                for key in ("ArrowRight", "ArrowLeft", "+", "s", "1", "Home")
            ],
        ]
        before = drawn(tab)
        for act, *arguments in actions:
            act(*arguments)
            after = drawn(tab)
            assert list(map(str.__ne__, before, after)) == [True] * 3, arguments
            before = after


def test_play_and_pause(opened, cars_lab):
    with opened(cars_lab.html) as tab:
        tab.keyboard.press("Space")
        tab.wait_for_selector("#epoch:text-matches('^1')")
        tab.click("text=Pause")
        paused = drawn(tab)
        tab.wait_for_timeout(300)
        assert drawn(tab) == paused
        assert 1 <= float(tab.inner_text("#epoch")) < 36
        tab.press("#rate", "End")
        assert tab.inner_text("#solvers").count("diverges") == 2


def test_pages_fit_a_phone(opened, cars_lab):
    report = plumbfit.report(plumbfit.fit("log(price) ~ mileage + make", CARS), CARS)
    for page, plots in ((report, 7), (cars_lab, 3)):
        with opened(page.html, width=360) as tab:
            assert tab.evaluate("document.documentElement.scrollWidth") == 360
            assert tab.locator(".plot .xtitle").count() == plots


def test_pages_load_in_firefox(firefox, cars_lab):
    report = plumbfit.report(plumbfit.fit("log(price) ~ mileage + make", CARS), CARS)
    for page in (report, cars_lab):
        firefox.open(page.html)
        shapes = """() => [...document.querySelectorAll(".js-plotly-plot")]
            .map((plot) => plot.querySelectorAll(".trace").length)"""
        assert min(firefox.evaluate(shapes)) > 0
        assert not firefox.errors
    firefox.open("<script>absent()</script><p>", ready="p")
    assert firefox.errors == ["ReferenceError: absent is not defined"]


def test_a_notebook_shows_the_page_in_a_frame(opened, cars_lab):
    with opened(f"<link rel=icon href=data:,>{cars_lab._repr_html_()}", ready="iframe") as tab:
        frame = tab.frame_locator("iframe")
        frame.locator("body[data-ready] #reset").click()
        assert frame.locator("#epoch").inner_text() == "0"
        assert tab.evaluate("typeof Plotly") == "undefined"


def test_users_text_stays_text(opened, rng):
    table = dict(zip((SCRIPT, LINK), rng.standard_normal((2, 30)), strict=True))
    table["g"] = [SCRIPT, LINK, TEMPLATE] * 10
    formula = f"`{LINK}` ~ `{SCRIPT}` + g"
    model = plumbfit.fit(formula, table)
    shown = {
        plumbfit.report(model, table): {SCRIPT, LINK, TEMPLATE, f"g[T.{LINK}]"},
        plumbfit.lab(formula, table): {SCRIPT, f"{LINK}, adjusted"},
    }
    for page, labels in shown.items():
        with opened(page.html) as tab:
            assert tab.inner_text("h1") == formula
            assert SCRIPT in tab.inner_text("table")
            assert labels <= set(tab.locator(".plot text").all_text_contents())
            assert not tab.locator("main a[href], .plot text a, table b").count()

    figure = plumbfit.plot.convergence({TEMPLATE + LINK: model})
    html = "<link rel=icon href=data:,>" + figure.to_html(full_html=False, div_id="plot")
    with opened(f"<meta charset=utf-8>{html}", ready=".legendtext") as tab:
        tab.evaluate("Plotly.Fx.hover('plot', [{curveNumber: 0, pointNumber: 0}])")
        assert tab.text_content(".legendtext") == TEMPLATE + LINK
        assert tab.text_content(".hovertext text").startswith(TEMPLATE + LINK)


def test_the_lab_plays_the_real_solvers(four_rows):
    raw = data_of(plumbfit.lab("y ~ x1", four_rows, seed=3))["scalings"]["raw"]
    X, y = np.column_stack([np.ones(4), four_rows["x1"]]), np.array(four_rows["y"])
    limits = {key: limit["rate"] for key, limit in raw["limits"].items()}
    assert_allclose([limits["gd"], limits["sgd"]], [4 / 14, 1 / 10])
    assert raw["rates"][0] < limits["sgd"] < limits["gd"] < raw["rates"][-1]
    for rate, runs in zip(raw["rates"], raw["descents"], strict=True):
        assert_allclose(runs["gd"]["coef"][1], rate * 2 * X.T @ y / 4, 1e-6)
        assert (runs["gd"]["verdict"] == "diverges") == (rate > limits["gd"])
    solver = SGD(raw["rates"][3], "uniform", max_epochs=36, tol=None, seed=3)
    with quietly(UNCONVERGED):
        model = plumbfit.fit("y ~ x1", four_rows, solver=solver)
    assert_allclose(raw["descents"][3]["uniform"]["coef"][-1], model.coef, 1e-6)


@pytest.mark.parametrize("terms", [["mileage", "age"], ["age", "Intercept"], ["make[T.Birch]"]])
def test_the_rest_are_held_at_the_optimum(cars, terms):
    cars["w"] = cars.index % 3
    formula = "price ~ age + mileage + make"
    model = plumbfit.fit(formula, cars, weights="w")
    page = plumbfit.lab(formula, cars, terms=terms, weights="w")
    raw, standardised = data_of(page)["scalings"].values()
    assert "held at the optimum" in own_part(page)
    assert_allclose(sorted(raw["target"]["coef"]), sorted(model.params[term] for term in terms))
    assert_allclose([raw["target"]["mse"], standardised["target"]["mse"]], model.mse)


def test_the_reports_findings_and_its_discretion(cars):
    cars = cars.assign(months=12 * cars.age, owner="Quillfeather")
    cars.loc[0, "mileage"], cars.loc[9, ["mileage", "price"]] = np.nan, [900_000, 90_000]
    with quietly(DEPENDENT, DROPPED):
        text = own_part(plumbfit.report(plumbfit.fit("price ~ age + months + mileage", cars), cars))
    for finding in ("Dropped 1 row", "months = 12·age", "uneven variance", "row 10 ("):
        assert finding in text
    assert not re.search("owner|Quillfeather|Birch|hatchback", text)


def test_a_million_rows(rng):
    x, noise = rng.standard_normal((2, 1_000_000))
    table = {"x": x, "y": x + noise}
    table["y"][765_432] = 5000
    report = plumbfit.report(plumbfit.fit("y ~ x", table), table)
    for page in (report, plumbfit.lab("y ~ x", table)):
        assert len(page.html.encode()) < 8e6
        assert "of 1,000,000 rows: the most influential" in own_part(page)
    assert "row 765,433 (" in own_part(report)


def test_commands(tmp_path):
    def run(*arguments, code=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), input=CARS.read_bytes())
        assert result.exit_code == code, result.output
        return result

    page, copy = tmp_path / "page.html", shutil.copy(CARS, tmp_path)
    assert json.loads(run("fit", "price ~ age", "-", "--json", "--report", page).stdout)["n"] == 240
    assert "price against age" in page.read_text("utf-8")
    terms = "poly(age, 2)[1], poly(age, 2)[2]"
    run("lab", "price ~ poly(age, 2)", CARS, "--terms", terms, "-o", page)
    assert "move poly(age, 2)[1] and poly(age, 2)[2]" in page.read_text("utf-8")
    assert "is an input" in run("fit", "price ~ age", copy, "--report", copy, code=2).stderr
    assert "is an input" in run("lab", "price ~ age", copy, "-o", copy, code=2).stderr
    assert "no term" in run("lab", "price ~ age", CARS, "--terms", "x", "-o", page, code=2).stderr
