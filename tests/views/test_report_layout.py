"""The report and its figures in a browser, with names that are hard to place."""

import numpy as np
import pytest
from browsers import WIDTHS, label_faults
from test_learning import page_of, resize

import plumbfit
from plumbfit import plot
from plumbfit.views import style

TARGET = "Annual_energy_consumption_kWh"
TWINS = [f"household_income_before_tax_{word}_transfers_in_2020_dollars" for word in ("and", "net")]
TOWNS = [f"Town {k}" for k in range(45)] + ["Bryan-College Station and around"]


@pytest.fixture(scope="module")
def rows():
    first, second, noise = np.random.default_rng(0).normal(size=(3, 276))
    columns = {TWINS[0]: first, TWINS[1]: second, "town": TOWNS * 6}
    return columns | {"plot": np.arange(276) % 69, TARGET: 1e5 * (3 + first + noise)}


@pytest.fixture(scope="module")
def model(rows):
    return plumbfit.fit(f"{TARGET} ~ {' + '.join(TWINS)} + town + C(plot > 9)", rows)


def labels(tab):
    return set(tab.locator(".js-plotly-plot text").all_text_contents())


def test_the_report_reads_at_three_widths(opened, model, rows):
    page = plumbfit.report(model, rows)
    for width in WIDTHS:
        with opened(page.html, width=width) as tab:
            tab.click("summary:has-text('town: 45 coefficients')")
            assert not label_faults(tab), width
            assert {*TOWNS, *TWINS, f"{TARGET}, adjusted"} <= labels(tab)
            areas, toolbars, cells = (
                tab.evaluate(
                    """(selector) => [...document.querySelectorAll(selector)]
                        .map((each) => each.getBoundingClientRect().toJSON())""",
                    selector,
                )
                for selector in (".nsewdrag", ".modebar", "#coefficients td")
            )
            assert min(area["width"] for area in areas) > 160
            assert all(
                t["bottom"] <= a["top"] or not t["width"]
                for t, a in zip(toolbars, areas, strict=True)
            )
            assert len(cells) == 6 * len(model.terms)
            assert all(
                cell["left"] >= 0 and cell["width"] and cell["right"] <= width for cell in cells
            )


def test_the_figures_read_at_three_widths(opened, model, rows):
    unit, period = np.divmod(np.arange(300), 30)
    study = {"unit": unit, "period": period - 14, "treated": unit % 2, "y": np.sin(np.arange(300))}
    events = "y ~ treated:C(period, contr.treatment(-1)) | unit + period"
    figures = [
        plot.fit(model, rows),
        plot.fit(model, rows, term="town"),
        plot.coefficients(model, terms=model.terms[:6]),
        plot.diagnostics(model, rows),
        plot.penalty_path(plumbfit.cross_validate(f"{TARGET} ~ . - town", rows, strengths=9)),
        plot.event_study(plumbfit.fit(events, study)),
    ]
    with opened(page_of(figures), ready=".gtitle") as tab:
        for width in WIDTHS:
            resize(tab, width)
            assert not label_faults(tab), width
            assert {*TOWNS, *TWINS} <= labels(tab)


def test_names_past_any_room_stay_distinct():
    first, second = style.named_ticks([f"{'a' * 200}{k}{'z' * 200}" for k in "12"])["ticktext"]
    assert first != second
    assert len(first) < 200


def test_dark_mode_and_a_folded_plot(opened, rows):
    def lightness():
        """Of a corner of the plot, and of the page's top."""
        corner = """async (bytes) => {
            const canvas = new OffscreenCanvas(4, 4).getContext("2d");
            canvas.drawImage(await createImageBitmap(new Blob([new Uint8Array(bytes)])), 0, 0);
            return canvas.getImageData(2, 2, 1, 1).data[0];
        }"""
        shots = [tab.locator(name).first.screenshot() for name in ("details .plot", "header")]
        return [tab.evaluate(corner, list(shot)) for shot in shots]

    page = plumbfit.report(plumbfit.fit(f"{TARGET} ~ C(plot)", rows), rows)
    with opened(page.html, width=500, color_scheme="dark") as tab:
        tab.click("#effects summary")
        tab.wait_for_selector("details .ytick")
        assert tab.locator("details .ytick").count() == 69
        assert lightness() == pytest.approx([20, 20], abs=2)
        tab.emulate_media(color_scheme="light")
        assert lightness() == [255, 255]


def test_the_report_loads_in_firefox(firefox, model, rows):
    firefox.open(plumbfit.report(model, rows).html)
    assert not label_faults(firefox)
    assert firefox.evaluate("() => document.querySelectorAll('.js-plotly-plot').length") == 9
    assert not firefox.errors
