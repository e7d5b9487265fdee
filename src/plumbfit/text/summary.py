"""An estimate in words."""

import math
import textwrap

from plumbfit.core.objectives.objective import Penalty
from plumbfit.inference.conclusions import hypotheses
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.solving import forecast_scores
from plumbfit.inference.structure import Test
from plumbfit.output import printable
from plumbfit.phrases import count_of, some_of
from plumbfit.text.display import Text, aligned, number_text
from plumbfit.text.figures import coefficients

MOST_TERMS = 1000

_UNEVEN_BELOW = 0.01  # the p-value at which uneven variance is worth a mention
_MOST_STAGES = 8
_DIGITS = {"coef": 7, "se": 5, "t": 4, "p": 3, "lower": 5, "upper": 5}
_HEADINGS = {"lower": "2.5%", "upper": "97.5%"}


def summarise(estimate: Estimate) -> Text:
    title = printable(estimate.inputs.title)
    lines = [title, "", *aligned(coefficient_rows(estimate)), "", *fit_lines(estimate)]
    if found := findings(estimate):
        lines.append("")
        wrapper = textwrap.TextWrapper(100, "- ", "  ", break_on_hyphens=False)
        lines += [line for note in found for line in wrapper.wrap(printable(note))]
    return Text("\n".join(lines))


def coefficient_rows(estimate: Estimate, most: int = MOST_TERMS) -> list[list[str]]:
    """The coefficient table as text, its header first."""
    columns = {"term": estimate.inputs.terms[:most]}
    for name, values in list(coefficients(estimate, 0.95).items())[1:]:
        cells = [number_text(float(value), f".{_DIGITS[name]}g") for value in values[:most]]
        if name == "p":
            cells = [p_text(0) if cell == "0" else cell for cell in cells]
        columns[_HEADINGS.get(name, name)] = cells
    rows = [list(columns), *map(list, zip(*columns.values(), strict=True))]
    if (more := len(estimate.coef) - most) > 0:
        rows.append([f"… and {more:,} more"] + [""] * (len(columns) - 1))
    return rows


def fit_lines(estimate: Estimate) -> list[str]:
    scores = [line.replace("nan", "NaN") for line in _score_lines(estimate) if line]
    return [*scores, *_effect_lines(estimate), *_instrument_lines(estimate), _method_line(estimate)]


def _score_lines(estimate: Estimate) -> list[str]:
    """They hold no name of the user's, in which "nan" would be no number."""
    size = count_of(estimate.n, "weighted row" if estimate.inputs.weighted else "row")
    r2 = "R²" if estimate.is_centred else "R² (uncentred, as there is no intercept)"
    start, mse = f"{size}, {r2} {estimate.sums.r2:.4f}", f"MSE {estimate.sums.mse:.6g}"
    if estimate.refusal:
        return [f"{start}, {mse}"]
    return [
        f"{start}, adjusted {estimate.adj_r2:.4f}, {mse}",
        f"Residual standard error {estimate.sigma:.6g} on {estimate.df_resid:,} degrees of freedom",
        _likelihood_line(estimate),
    ]


def _likelihood_line(estimate: Estimate) -> str:
    line = ""
    if not estimate.instruments:
        line = (
            f"log-likelihood {estimate.loglik:.6g}, AIC {estimate.aic:.6g}, BIC {estimate.bic:.6g}"
        )
    if not estimate.df_model or estimate.errors_withheld or hypotheses.overall_withheld(estimate):
        return line
    test, df = hypotheses.overall(estimate), estimate.covariance.df or estimate.df_resid
    p = "" if hypotheses.p_withheld(estimate, test.df) else f", p {p_text(test.p)}"
    return f"F {test.f:.5g} on {test.df:,} and {df:,}{p}; {line}".removesuffix("; ")


def _effect_lines(estimate: Estimate) -> list[str]:
    if not (estimate.structure and (effects := estimate.effects)):
        return []
    sizes = (f"{printable(name)} ({effects.links.sizes[name]:,} levels)" for name in effects.names)
    within = number_text(estimate.structure.r2_within, ".4f")
    return [f"Absorbed {', '.join(sizes)}; within R² {within}"]


def _instrument_lines(estimate: Estimate) -> list[str]:
    if not (instruments := estimate.instruments):
        return []
    lines = [f"Two-stage least squares, with the instruments {some_of(instruments.names)}"]
    for term, test in zip(
        instruments.endogenous[:_MOST_STAGES], estimate.first_stage, strict=False
    ):
        lines.append(f"First stage for {term}: F {_test_text(test)}")
    assumed = " (for classical errors)" if estimate.covariance.is_robust else ""
    if instruments.sargan.df:
        lines.append(f"Sargan's test{assumed}: χ² {_test_text(instruments.sargan)}")
    lines.append(f"Wu-Hausman test{assumed}: F {_test_text(instruments.wu_hausman)}")
    return list(map(printable, lines))


def _test_text(test: Test) -> str:
    df = f"{test.df:,}" if test.df_resid is None else f"{test.df:,} and {test.df_resid:,.0f}"
    return f"{number_text(test.statistic, '.5g')} on {df}, p {p_text(test.p)}"


def _effect_notes(estimate: Estimate) -> list[str]:
    if not (effects := estimate.effects):
        return []
    notes, rows = [], count_of(effects.singletons, "row")
    if effects.singletons:
        notes.append(f"Left out {rows} alone in a level of the absorbed effects (singletons).")
    if effects.links.parts and (largest := list(effects.links.parts.items())[-1])[1] > 1:
        notes.append(
            f"{' and '.join(largest[0])} fall into {largest[1]:,} unconnected parts. Their values "
            "can be compared only within a part."
        )
    return notes


def _method_line(estimate: Estimate) -> str:
    line = f"Solved by {estimate.run.solver}"
    if penalty := penalty_text(estimate.penalty):
        line += f" with {penalty}"
    if estimate.objective and estimate.penalty.smooth:
        line += f", to {math.floor(estimate.projection.digits)} digits"
    if not estimate.errors_withheld:
        line += f"; standard errors: {printable(estimate.covariance.label)}"
    return line


def penalty_text(penalty: Penalty) -> str:
    return ", ".join(f"{name} = {value}" for name, value in vars(penalty).items() if value)


def p_text(p: float) -> str:
    return number_text(p, ".3g") if p else "<1e-300"


def findings(estimate: Estimate) -> list[str]:
    """What the reader should know, in plain words."""
    notes = [*estimate.inputs.notes(), *_effect_notes(estimate), *estimate.dependence_notes()]
    if (status := estimate.run.status) == "completed":
        notes.append("The solver ran a fixed number of epochs, with no test of convergence.")
    elif status != "converged":
        notes.append(f"The solver did not converge ({status.replace('_', ' ')}).")
    if reason := estimate.errors_withheld:
        return [*notes, f"Standard errors are withheld, as {reason}."]
    notes += estimate.covariance_notes() + estimate.instrument_notes()
    if estimate.serial_correlation and estimate.covariance.label.startswith(("classical", "HC")):
        remedy = (
            "Cluster on the panel (--cluster)"
            if estimate.timing.panel
            else "NeweyWest (--newey-west)"
        )
        notes.append(
            f"The residuals have serial correlation ({estimate.serial_correlation:.2f} between "
            f"neighbours in time), so these standard errors may mislead. Use {remedy}, or add lags."
        )
    if not estimate.df_resid:
        notes.append(
            "There are as many terms as rows, so the fit is exact and has no standard errors."
        )
    elif not estimate.projection.residual_sum:
        constant = math.isnan(estimate.sums.r2)
        notes.append(
            "The target is constant."
            if constant
            else "The fit is perfect, so the tests mean little."
        )
    elif estimate.covariance.is_robust:
        if reason := hypotheses.overall_withheld(estimate):
            notes.append(f"There is no overall F test, as {reason}.")
        elif reason := hypotheses.p_withheld(estimate, estimate.df_model):
            notes.append(f"F has no p-value, as {reason}.")
    elif (test := estimate.variance_test) and test.p < _UNEVEN_BELOW:
        sample = f" on a sample of {test.n:,} rows" if test.n < estimate.n else ""
        notes.append(
            f"The residuals have uneven variance (Breusch-Pagan p {p_text(test.p)}{sample}), so "
            'these standard errors may mislead. Use cov="HC3" (--cov HC3).'
        )
    return notes


def forecast_note(earlier: Estimate, updated: Estimate) -> str:
    """How well a model predicted the rows that were then added to it."""
    added = updated.n - earlier.n
    rows = "the new row" if added == 1 else f"the {added:,} new rows"
    if not added:
        return "There were no new rows to add."
    if not (scores := forecast_scores(earlier, updated)):
        return (
            f"The old model cannot be scored on {rows}, as some have a level, or a combination of "
            "values, that it had not seen."
        )
    mse, r2 = scores
    new, own = f"RMSE {math.sqrt(mse):.6g}", f"RMSE {earlier.sums.rmse:.6g}"
    if not math.isnan(r2):
        new, own = f"{new} and R² {r2:.4f}", f"{own} and R² {earlier.sums.r2:.4f}"
    return f"The old model predicted {rows} with {new}. On its own rows it had {own}."
