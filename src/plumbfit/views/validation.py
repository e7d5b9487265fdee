"""Training and held-out error as a model grows."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import plotly.graph_objects as go

from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.formula_table import FormulaTable
from plumbfit.design.roles import Purpose, Role, Roles
from plumbfit.errors import InputError
from plumbfit.fitting.folds import Folding, Folds, pooled
from plumbfit.sources.options import Data, Missing
from plumbfit.views import style
from plumbfit.views.style import Chart, label


def validation_curve(
    formulas: Sequence[str] | Mapping[Hashable, str],
    data: Data,
    *,
    folds: Folds = 5,
    weights: Role | None = None,
    where: str | None = None,
    order: Role | None = None,
    panel: Role | None = None,
    na: Missing | None = None,
) -> go.Figure:
    """Each formula's MSE on the rows that it was fitted to, and on rows that were held out.

    Args:
        formulas: Of one target, from the smallest. In a dict, the keys label them, as degrees
            might; in a list, their numbers of coefficients do.
        data: As for `fit`, but it must be possible to read it again.
        folds: As for `cross_validate`.
        weights: As for `fit`.
        where: As for `fit`.
        order: As for `cross_validate`.
        panel: As for `fit`.
        na: As for `fit`.
    """
    listed = list(formulas.values() if isinstance(formulas, Mapping) else formulas)
    if isinstance(formulas, str) or len(listed) < 2:
        raise InputError("A curve needs two formulas or more, in a list or in a dict by label.")
    folding, fitted, sizes, errors = Folding.of(folds, order), set(), [], []
    roles = folding.roles(Roles(weights, order=order, panel=panel, where=where))
    for formula in listed:
        table = FormulaTable.open(formula, data, roles, na)
        table.reader.require_rereadable("Comparing formulas")
        inputs, tally, parts = folding.read(table)
        whole = LeastSquares(tally.arranged(inputs.keys), inputs.intercept, Penalty())
        whole.require_sound_weights()
        fitted.add((inputs.target, whole.moments.n, _which_rows(inputs, data, weights)))
        if len(fitted) > 1:
            raise InputError(
                f"{formula} has another target or other complete rows than the first formula, so "
                "their errors do not compare. Use one target, and drop the incomplete rows first."
            )
        held_out = pooled(np.array([part.errors([Penalty()]) for part in parts]), parts)
        errors.append((whole.minimum, held_out[0]))
        sizes.append(whole.size)
    named = isinstance(formulas, Mapping)
    labels, curves = list(formulas) if named else sizes, np.transpose(errors)
    figure = style.blank("model" if named else "coefficients", "MSE")
    hover = {"text": list(map(label, listed)), "hovertemplate": "%{text}<br>%{y:.6~g}"}
    for index, name in enumerate(("training", "held out")):
        colour, symbol = style.look(index)
        marker = {"color": colour, "symbol": symbol, "size": 8}
        figure.add_scatter(y=curves[index], mode="lines+markers", marker=marker, name=name, **hover)
    best, ticks = int(curves[1].argmin()), style.named_ticks(labels)
    figure.add_vline(best, line={"color": style.INK, "width": 1, "dash": "dot"})
    figure.update_xaxes({key: values[:: len(labels) // 13 + 1] for key, values in ticks.items()})
    if curves.max() > 30 * curves.min() > 0:
        figure.update_yaxes(type="log")
    note = f"Over {len(parts)} folds, the held-out error is least for {listed[best]}."
    return Chart(figure, "Training and held-out error", [note]).titled()


def _which_rows(inputs: FormulaInputs, data: Data, weights: Role | None) -> bytes:
    """A bit for each row, as two formulas may drop equally many rows but not the same ones."""
    if not inputs.n_dropped:
        return b""
    rows = inputs.rows(data, None, Purpose.FITTED, Roles(weights))
    rows.batches.accept_any_order()
    return np.packbits(
        np.asarray(rows.map(lambda block: block.float_weights()[None])) > 0
    ).tobytes()
