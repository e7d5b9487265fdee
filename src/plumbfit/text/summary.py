"""A model in words and figures."""

import math
import textwrap
from typing import Any

import numpy as np

from plumbfit.model import Model
from plumbfit.output import printable
from plumbfit.text.display import Text, aligned

_UNEVEN_BELOW = 0.01  # the p-value at which uneven variance is worth a mention
_MOST_TERMS = 1000


def summarise(model: Model) -> Text:
    lines = [
        printable(model._fit.inputs.title),
        "",
        *aligned(coefficient_rows(model)),
        "",
        *fit_lines(model),
    ]
    if found := findings(model):
        lines.append("")
        for note in found:
            lines += textwrap.wrap(
                printable(note),
                100,
                initial_indent="- ",
                subsequent_indent="  ",
                break_on_hyphens=False,
            )
    return Text("\n".join(lines))


def has_errors(model: Model) -> bool:
    return not (model._statistics.refusal or model._fit.errors.withheld)


def coefficient_rows(model: Model) -> list[list[str]]:
    """The coefficient table as text, its header first."""
    columns = {"term": model.terms, "coef": [f"{value:.7g}" for value in model.coef]}
    if has_errors(model):
        lower, upper = model.conf_int().T
        figures = {
            "se": (model.se, 5),
            "t": (model.t, 4),
            "p": (model.p, 3),
            "2.5%": (lower, 5),
            "97.5%": (upper, 5),
        }
        columns |= {
            name: [f"{value:.{digits}g}" for value in values]
            for name, (values, digits) in figures.items()
        }
        columns["p"] = ["<1e-300" if p == "0" else p for p in columns["p"]]
    rows = [
        [row[0], *(cell.replace("nan", "NaN") for cell in row[1:])]
        for row in zip(*columns.values(), strict=True)
    ]
    if len(rows) > _MOST_TERMS:
        rows[_MOST_TERMS:] = [
            [f"… and {len(rows) - _MOST_TERMS:,} more"] + [""] * (len(columns) - 1)
        ]
    return [list(columns), *rows]


def fit_lines(model: Model) -> list[str]:
    fit, statistics = model._fit, model._statistics
    r2 = (
        f"R² {model.r2:.4f}"
        if fit.inputs.intercept
        else f"R² (uncentred, as there is no intercept) {model.r2:.4f}"
    )
    rows = f"{model.n:,} {'weighted ' * fit.inputs.weighted}row{'s' * (model.n != 1)}"
    if statistics.refusal:
        lines = [f"{rows}, {r2}, MSE {model.mse:.6g}"]
    else:
        lines = [
            f"{rows}, {r2}, adjusted {model.adj_r2:.4f}, MSE {model.mse:.6g}",
            f"Residual standard error {model.sigma:.6g} on {model.df_resid:,} degrees of freedom",
            f"F {model.f:.5g} on {statistics.df_model:,} and {model.df_resid:,}, p "
            f"{_p_text(model.f_p)}; "
            * bool(statistics.df_model)
            + f"log-likelihood {model.loglik:.6g}, AIC {model.aic:.6g}, BIC {model.bic:.6g}",
        ]
    penalty = [f"{name} = {value}" for name, value in vars(fit.penalty).items() if value]
    method = f"Solved by {fit.solver}" + f" with {', '.join(penalty)}" * bool(penalty)
    if fit.objective and fit.penalty.smooth:
        method += f", to {math.floor(model.digits)} digits"
    return [
        *(line.replace("nan", "NaN") for line in lines),
        method + f"; standard errors: {printable(fit.errors.label)}" * has_errors(model),
    ]


def _p_text(p: float) -> str:
    return f"{p:.3g}" if p else "<1e-300"


def findings(model: Model) -> list[str]:
    """What the reader should know, in plain words."""
    fit, statistics = model._fit, model._statistics
    notes = [*fit.inputs.notes(), *fit.dependence_notes()]
    if not model.converged:
        notes.append(f"The solver did not converge ({fit.status.replace('_', ' ')}).")
    if reason := statistics.refusal or fit.errors.withheld:
        notes.append(f"Standard errors are withheld, as {reason}.")
    elif not model.df_resid:
        notes.append(
            "There are as many terms as rows, so the fit is exact and has no standard errors."
        )
    elif not statistics.residual_sum:
        notes.append(
            "The target is constant."
            if math.isnan(model.r2)
            else "The fit is perfect, so the tests mean little."
        )
    elif fit.errors.meat is None and (test := model._uneven_variance) and test.p < _UNEVEN_BELOW:
        sample = f" on a sample of {test.n:,} rows" * (test.n < model.n)
        notes.append(
            f"The residuals have uneven variance (Breusch-Pagan p {_p_text(test.p)}{sample}), so "
            "these standard "
            'errors may mislead. Use cov="HC3" (--cov HC3).'
        )
    return notes


def plain(value: Any) -> Any:
    """A value as JSON holds it, with None for each number that is not finite."""
    if isinstance(value, np.ndarray):
        cells = value.astype(object)
        cells[~np.isfinite(value)] = None
        return cells.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
