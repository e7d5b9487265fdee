"""What the report says and draws, against the model's numbers."""

import html
import re

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import CARS, REFERENCE
from test_pages import data_of
from typer.testing import CliRunner

import plumbfit
from plumbfit import plot
from plumbfit.cli.main import app
from plumbfit.views.codes import Ends

pytestmark = pytest.mark.filterwarnings("ignore::plumbfit.PlumbfitWarning")

NUMBER = r"\d[\d,]*\.?\d*(?:e[-+]\d+)?"


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def part(page, start, end):
    return re.search(f"{start}(.*?){end}", page.html, re.S)[1]


def findings(page):
    return text_of(part(page, '<ul id="findings">', "</ul>"))


def sentences(page, name):
    return list(
        map(text_of, part(page, f"<dt>{re.escape(name)}</dt>", "</dd></div>").split("</dd>"))
    )


def stated(sentence):
    """A difference and the ends of any interval, with their signs."""
    pairs = re.findall(
        rf"({NUMBER})%? ?(lower|higher)?", sentence.split(" is ", 1)[1].replace("95% i", "")
    )
    signs = [-1 if (word or pairs[0][1]) == "lower" else 1 for _, word in pairs]
    value, *ends = (
        sign * float(size.replace(",", "")) for sign, (size, _) in zip(signs, pairs, strict=True)
    )
    return [value, *sorted(ends)]


def figures(table):
    return table.select(pl.col("^(estimate|lower|upper)$")).to_numpy()


def cells(page, section):
    rows = re.findall("<tr>(.*?)</tr>", part(page, f'<section id="{section}">', "</section>"), re.S)
    rows = [list(map(text_of, re.findall("<t[hd].*?</t[hd]>", row))) for row in rows]
    return {name: rest for name, *rest in rows if name != "term"}


@pytest.fixture
def panel(rng):
    firm, year = np.divmod(np.arange(400), 10)
    z, u, noise = rng.normal(size=(3, 400))
    rows = {"firm": firm, "year": year, "z": z, "x": z + u, "g": rng.choice(list("abc"), 400)}
    rows["w"] = rng.uniform(1, 9, 400)
    return pl.DataFrame(rows | {"y": 2 * rows["x"] + (rows["g"] == "c") + firm / 9 + u + noise})


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * C(g, contr.treatment('b'))", {}),
        ("y ~ x + x:z + g", {"weights": "w", "cov": "HC3"}),
        ("y ~ x * g | firm", {"cov": plumbfit.Cluster("firm")}),
        ("y ~ g | x ~ z", {}),
        ("y ~ x + lag(z) + g + offset(w)", {"panel": "firm", "order": "year"}),
        ("y ~ x * g", {"l2": 0.1}),
    ],
)
def test_words_are_the_effects_and_tests_are_the_models(panel, formula, options):
    model = plumbfit.fit(formula, panel, **options)
    page = plumbfit.report(model, panel)
    expected = model.effects(panel, ["x", "g"], weights=options.get("weights"))
    said = [sentences(page, "x")[0], *sentences(page, "g")[:2]]
    assert said[0].startswith("For each increase of 1, predicted y is")
    assert [sentence.split()[1] for sentence in said[1:]] == expected["level"][1:].to_list()
    assert_allclose(list(map(stated, said)), figures(expected), rtol=0.005)
    tests = cells(page, "tests")
    assert bool(tests) == ("l2" not in options)
    for term, row in tests.items():
        test = model.test(term)
        assert_allclose(list(map(float, row)), [test.df, test.f, test.p], rtol=0.005)


def test_a_logarithm_is_told_in_percent_and_a_curve_by_contrasts(cars):
    cars["new"] = (cars.age < 2) * 1
    model = plumbfit.fit("log10(price) ~ log(mileage) + ns(age, df=3) + new", cars)
    page = plumbfit.report(model, cars)
    said = [*sentences(page, "age")[:2], *sentences(page, "new")]
    pairs = [re.match(r"At (\S+) against (\S+),", s).groups()[::-1] for s in said]
    asked = [*zip(["age", "age", "new"], pairs, strict=True), ("mileage", (1000, 1100))]
    for sentence, (name, at) in zip(said + sentences(page, "mileage"), asked, strict=True):
        change = figures(model.contrasts(name, cars, at=list(map(float, at))))[0]
        assert "predicted price is" in sentence
        assert_allclose(stated(sentence), 100 * (10**change - 1), rtol=0.005)
    assert f"1% of the mean price is {cars.price.mean() / 100:.0f}." in page.html


def test_a_peak_a_date_and_an_array(rng):
    x, day = rng.uniform(0, 10, 200), np.arange(200) * 9
    rows = {"x": x, "on": np.datetime64("2020-01-01") + day, "y": 2 * day - (x - 6) ** 2}
    page = plumbfit.report(plumbfit.fit("y ~ poly(x, 2) + on", rows), rows)
    assert sentences(page, "x")[-1] == "The fitted curve is highest near 6."
    assert sentences(page, "on")[0].startswith("For each year later")
    assert_allclose(stated(sentences(page, "on")[0])[0], 730.5, 0.005)

    X = rng.normal(size=(200, 45))
    X[[4, 9], 1] = -999
    y = 3 * X[:, 44] + rng.normal(size=200)
    model = plumbfit.fit_arrays(X, y)
    page = plumbfit.report(model, X, y=y)
    assert_allclose(stated(sentences(page, "x44")[0])[1:], model.conf_int(0.95)[-1], 0.005)
    assert "Partial effect of x44" in page.html
    assert "x1 is −999 in row 5 and row 10" in findings(page)


def test_nothing_is_said_that_the_fit_withholds(cars):
    cars = cars.assign(months=12 * cars.age, noise=np.sin(cars.index))
    chosen = plumbfit.report(plumbfit.select("price ~ age + make + noise", cars).model, cars)
    assert "95%" not in part(chosen, "<main>", "</main>")
    assert "no tests, as the terms were selected" in chosen.html
    page = plumbfit.report(plumbfit.fit("price ~ age + months + noise", cars), cars)
    assert "<dt>months" not in page.html
    assert "cannot be tested" in cells(page, "tests")["months"][0]
    assert "the direction is uncertain" in sentences(page, "noise")[0]


def test_levels_are_compared_where_an_empty_cell_allows(cars):
    cars = cars[(cars.make != "Alder") | (cars.body != "saloon")]
    model = plumbfit.fit("price ~ make * body", cars)
    lacking, *said, _ = sentences(plumbfit.report(model, cars), "make")
    assert lacking == "For Alder against Birch, the difference is undetermined."
    expected = model.contrasts("make", cars, against="Birch", adjust="none")
    assert_allclose(list(map(stated, said)), figures(expected)[1:], 0.005)


def test_a_level_that_the_sample_misses_is_still_drawn(rng):
    rows = {"g": np.repeat([f"g{k}" for k in range(200)], 2).tolist() + ["most"] * 20_000}
    rows["y"] = rng.normal(size=20_400)
    model = plumbfit.fit("y ~ g", rows)
    figure, expected = plot.fit(model, rows), model.means("g", rows)
    assert len(set(np.round(figure.data[0].y))) < 201
    assert list(figure.layout.yaxis.ticktext) == expected["g"].to_list()
    assert_allclose(figure.data[1].x + figure.data[1].error_x.array, expected["upper"])


@pytest.mark.needs_reference
def test_what_centring_would_change_has_no_number():
    rows = REFERENCE / "real/cars93.csv"
    page = plumbfit.report(plumbfit.fit("Price ~ Manufacturer + Horsepower * Origin", rows), rows)
    for name in "Manufacturer", "Origin":
        (sentence,) = sentences(page, name)
        assert sentence.startswith("Its effect is undetermined")


@pytest.mark.parametrize("formula", ["price ~ age + mileage", "price ~ age | make"])
def test_a_price_ten_times_too_large_is_named(cars, formula):
    row = int((cars.age - cars.age.mean()).abs().idxmin())
    assert "further from the fit" not in findings(
        plumbfit.report(plumbfit.fit(formula, cars), cars)
    )
    cars.loc[row, "price"] *= 10
    model = plumbfit.fit(formula, cars)
    found = findings(plumbfit.report(model, cars))
    figures = re.search(
        rf"row {row + 1} \(price is ({NUMBER}), and the fit gives ({NUMBER})", found
    )
    told = [float(text.replace(",", "")) for text in figures.groups()]
    assert_allclose(told, [cars.price[row], model.predict(cars)[row]], 1e-4)
    assert "No row is influential" not in found


@pytest.mark.parametrize("column", ["age", "mileage", "price"])
def test_a_repeated_code_is_named(cars, column):
    cars.loc[5::8, column], cars.loc[5, "make"] = -999, None
    batches = [cars[:20], cars[20:]]
    model = plumbfit.fit("price ~ age + mileage + make", batches)
    found = findings(plumbfit.report(model, batches))
    assert f"{column} is −999 in row 14, row 22, row 30 and 26 more" in found
    assert found.count("a code for a missing value") == 1
    assert "No row is influential" not in found


@pytest.mark.parametrize(
    ("extra", "codes"),
    [
        ([], []),
        ([39, 39], []),
        ([41, 41], [41]),
        ([41], []),
        ([99], [99]),
        ([-9], [-9]),
        ([-99, -99, 999], [-99, 999]),
        ([1000] * 30, []),
    ],
)
def test_which_extremes_are_codes(extra, codes):
    values = np.array([*extra, *range(11), *range(11)], float)
    ends = Ends()
    for rows in np.array_split(np.arange(len(values)), 30):
        ends = ends.with_rows(values[rows], rows)
    assert [code.value for code in ends.codes(len(values))] == codes


@pytest.mark.parametrize("typo", [230, -230])
def test_one_typo_among_exact_rows_is_at_the_edge(typo):
    rows = {"x": np.arange(30.0), "y": 2 * np.arange(30.0) + 1}
    rows["y"][11] = typo
    figure = plot.diagnostics(plumbfit.fit("y ~ x", rows), rows)
    for marks in [trace for trace in figure.data if trace.mode == "markers+text"][1:]:
        low, high = figure.layout[marks.yaxis.replace("y", "yaxis")].range
        is_up = typo > 0 or marks.yaxis == "y3"
        assert (marks.text[0], marks.marker.symbol[0]) == (
            "12",
            f"triangle-{'up' if is_up else 'down'}",
        )
        assert np.isfinite(marks.x[0])
        assert 0 < (high - marks.y[0] if is_up else marks.y[0] - low) < 0.05 * (high - low)


@pytest.mark.needs_reference
def test_the_equation_has_digits_enough_to_use():
    rows = pl.read_csv(REFERENCE / "real/txhousing.csv")
    model, year = plumbfit.fit("median ~ year + I(year**2)", rows), rows["year"].to_numpy()
    equation = text_of(part(plumbfit.report(model, rows), '<p class="equation">', "</p>"))
    pieces = re.findall(rf"(?:≈|([−+])) ({NUMBER})", equation)
    coef = [float(size) * (-1 if sign == "−" else 1) for sign, size in pieces]
    assert_allclose(np.polyval(coef[::-1], year), model.predict(rows), atol=1)


def test_weights_are_named_and_weigh_the_trend(cars):
    cars["sales"] = 1 + 50 * (cars.make == "Cedar")
    model = plumbfit.fit("price ~ mileage", cars, weights="sales")
    assert "weighted by sales" in findings(plumbfit.report(model, cars))
    trend = next(trace for trace in plot.diagnostics(model, cars).data if trace.mode == "lines")
    runs = np.array_split(np.argsort(model.predict(cars)), [27, 54])
    expected = [np.average(model.residuals(cars)[r], weights=cars.sales[r]) for r in runs[:2]]
    assert_allclose(trend.y[:2], expected)


def test_a_cross_validated_penalty_is_explained(tmp_path):
    formula, file = "price ~ age + mileage + make", tmp_path / "page.html"
    result = CliRunner().invoke(
        app, ["fit", formula, str(CARS), "--cv", "l2", "--report", str(file)]
    )
    assert result.exit_code == 0, result.output
    path = plumbfit.cross_validate(formula, CARS, penalty="l2")
    page = plumbfit.report(path, CARS)
    assert file.read_text("utf-8") == page.html
    assert f"a ridge penalty (l2 = {path.best:.6g})" in findings(page)
    assert f"It misses those by {float(f'{path.mse.min() ** 0.5:.3g}'):g}." in findings(page)
    assert data_of(page)[-1]["layout"]["shapes"][0]["x0"] == path.best


@pytest.mark.needs_reference
def test_long_categories_are_folded_after_the_pictures():
    rows = pl.read_csv(REFERENCE / "real/txhousing.csv").drop_nulls("median")
    model = plumbfit.fit("median ~ city * date", rows)
    page = plumbfit.report(model, rows)
    headings = re.findall("<h2>(.*?)</h2>", part(page, "<main>", "</main>"))
    assert headings[:4] == [
        "Findings",
        "What each column does",
        "A test for each term",
        "The effects",
    ]
    table = cells(page, "coefficients")
    assert_allclose([float(table[term][0]) for term in model.terms], model.coef, 1e-6)
    in_view = re.sub(
        "<details>.*?</details>", "", part(page, 'id="coefficients"', "</section>"), flags=re.S
    )
    assert re.findall('"row">(.*?)<', in_view) == ["Intercept", "date"]
    means = model.means("city", rows).sort("estimate")
    extent = sentences(page, "city")[0]
    assert f"least for {means['city'][0]} and greatest for {means['city'][-1]}" in extent
    assert_allclose(
        stated(extent.partition("where")[2]), np.ptp(means["estimate"].to_numpy()), 0.01
    )


@pytest.fixture
def daily(rng):
    day = np.datetime64("2018-01-01") + np.arange(1500)
    rows = pl.DataFrame({"day": day, "x": rng.normal(size=1500), "t": np.arange(1500)})
    season = 30 * (pl.col("day").dt.month() == 6) - 8 * (pl.col("day").dt.weekday() == 7)
    return rows.with_columns(y=season + pl.col("t") / 100 + rng.normal(size=1500))


def test_a_trend_is_told_apart_from_the_seasons(daily):
    model = plumbfit.fit("y ~ day + month(day) + weekday(day) + x", daily)
    trend, *seasons = sentences(plumbfit.report(model, daily), "day")
    assert trend.startswith("For each year later, seasons aside,")
    assert_allclose(stated(trend)[1:], 365.25 * model.conf_int(0.95)[1], 0.005)
    for sentence, factor in zip(seasons, ["month(day)", "weekday(day)"], strict=True):
        means = model.means(factor, daily).sort("estimate")
        assert f"least at {means[factor][0]} and greatest at {means[factor][-1]}," in sentence
        extent = np.ptp(means["estimate"].to_numpy())
        assert_allclose(stated(sentence.partition("where")[2]), extent, 0.005)
    dots = plot.fit(model, daily).data[0]
    assert_allclose(dots.y, daily["y"] - model.params["x"] * (daily["x"] - daily["x"].mean()))


@pytest.mark.parametrize("waves", ["fourier(t, 20, 1)", "sin(pi * t / 10) + cos(pi * t / 10)"])
def test_waves_are_told_by_their_first_peak(daily, waves):
    rows = daily.with_columns(y=(pl.col("t") * np.pi / 10).sin() + pl.col("x") / 1000)
    (sentence,) = sentences(plumbfit.report(plumbfit.fit(f"y ~ {waves}", rows), rows), "t")
    assert sentence.endswith("least near 15 and greatest near 5, where it is 2 higher.")


def test_a_season_with_a_trend_of_its_own_is_told_whole(daily):
    model = plumbfit.fit("y ~ day * quarter(day)", daily)
    (sentence,) = sentences(plumbfit.report(model, daily), "day")
    days = np.array(re.findall(r"near ([\d-]+)", sentence), "datetime64[D]")
    change = np.diff(model.predict({"day": days}))
    assert_allclose(stated(sentence.partition("where")[2]), change, 0.005)
    assert_allclose(change, np.ptp(model.predict(daily)), 0.005)


def test_each_step_is_told_and_nothing_between_levels(daily):
    model = plumbfit.fit("y ~ cut(t, [-1, 30, 700, 1490, 1500])", daily)
    said = sentences(plumbfit.report(model, daily), "t")
    assert_allclose([stated(s)[0] for s in said], np.diff([0, *model.coef[1:]]), 0.005)
    rows = daily.with_columns(k=pl.col("t") % 3 * 2)
    model = plumbfit.fit("y ~ k + C(k):x", rows)
    curve = plot.fit(model, rows).data[-1]
    assert curve.x.tolist() == [0, 2, 4]
    assert_allclose(curve.y, [model.predict(rows.with_columns(k=k)).mean() for k in (0, 2, 4)])


def test_a_short_span_of_time_has_a_short_step():
    rows = {"at": np.datetime64("2024-03-01T00:00:00", "us") + np.arange(300) * 10**6}
    rows["y"] = np.arange(300) + np.sin(np.arange(300)) / 1000
    (sentence,) = sentences(plumbfit.report(plumbfit.fit("y ~ at", rows), rows), "at")
    assert sentence.startswith("For each minute later, predicted y is 60 higher")


@pytest.mark.parametrize("term", ["g", "C(g, contr.sum)"])
def test_levels_keep_the_models_order_and_a_blank_one_shows(rng, term):
    rows = {"g": ["b", "", "a"] * 9, "y": rng.normal(size=27)}
    said = sentences(plumbfit.report(plumbfit.fit(f"y ~ {term}", rows), rows), "g")
    assert [s.partition(",")[0] for s in said] == ["For a against ''", "For b against ''"]


def test_other_rows_have_no_influence_and_stray_weights_are_refused(cars):
    model = plumbfit.fit("price ~ age", cars)
    found = findings(plumbfit.report(model, cars.assign(price=2 * cars.price)))
    assert "240 rows that differ from the 240" in found
    assert "Cook" not in found
    with pytest.raises(plumbfit.InputError, match="not weighted"):
        plumbfit.report(model, cars, weights="mileage")


def test_an_array_model_without_moments_is_averaged_over_all_the_rows(rng, tmp_path):
    X, weights = rng.lognormal(size=(9000, 3)), rng.integers(3, size=9000)
    y = X.sum(axis=1) + rng.normal(size=9000)
    plumbfit.fit_arrays(X, y, weights=weights).save(tmp_path / "model.json", moments=False)
    model = plumbfit.load(tmp_path / "model.json")
    line = plot.fit(model, X, y, weights).data[-1]
    rest = np.average(y - model.coef[1] * X[:, 0], weights=weights)
    assert_allclose(line.y, rest + model.coef[1] * line.x)


def test_a_trend_is_told_where_effects_absorb_its_season(daily):
    rows = daily.with_columns(m=pl.col("day").dt.month())
    model = plumbfit.fit("y ~ day + quarter(day) | m", rows)
    trend, season = sentences(plumbfit.report(model, rows), "day")
    assert_allclose(stated(trend)[0], 365.25 * model.params["day"], 0.005)
    assert season == "Through quarter(day), the difference is undetermined."


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_the_miss_is_right_where_its_square_is_out_of_range(unit):
    x, errors = np.arange(8.0), np.array([1, -1, -1, 1, -1, 1, 1, -1])  # at right angles to 1 and x
    rows = {"x": x, "y": unit * (x + 3 * errors)}
    found = findings(plumbfit.report(plumbfit.fit("y ~ x", rows), rows)).replace("−", "-")
    assert_allclose(float(re.search(f"misses it by ({NUMBER})", found)[1]), 3 * unit)


@pytest.mark.parametrize(
    "term",
    ["log(sold - built)", "cut(sold - built, 2)", "C(sold - built)", "I(1 / (sold - built))"],
)
def test_a_column_that_cannot_move_alone_leaves_the_rest_of_the_page(term):
    k = np.arange(60)
    rows = {"built": 1990 + k % 7, "sold": 1991 + k % 7 + k % 3, "area": k % 2, "y": np.sin(k)}
    model = plumbfit.fit(f"y ~ {term} + area", rows)
    page = plumbfit.report(model, rows)
    (said,) = sentences(page, "sold")
    assert said.startswith("sold has no effect of its own to show: with built as in the rows")
    size = re.search(rf"predicted y is ({NUMBER})", sentences(page, "area")[0])[1]
    assert_allclose(float(size), abs(model.coef[-1]), rtol=0.02)
    with pytest.raises(plumbfit.InputError, match="make it a column"):
        plot.fit(model, rows, term="built")
    assert plot.fit(model, rows).layout.xaxis.title.text == "area"
