"""What a reader should know first: how good the fit is, how it was made, and rows to check."""

import math

import numpy as np
from scipy import special

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.fitting.cross_validation import PenaltyPath
from plumbfit.inference.estimate import Estimate
from plumbfit.text import summary
from plumbfit.views.diagnostics import INFLUENTIAL_ABOVE
from plumbfit.views.sample import Sample
from plumbfit.views.variables import Variables
from plumbfit.views.wording import number, series

_NAMED = 3
_FALSE_ALARMS = 0.01  # of tables with normal errors, the share in which some row is called far
_ROUNDING = 1e-10  # of the target's size


def findings(variables: Variables, path: PenaltyPath | None) -> list[str]:
    sample, estimate = variables.sample, variables.sample.estimate
    weights = [f"The rows are {sample.weighting}, as are the means and trends here."]
    codes = _codes(variables)
    return [
        _quality(sample),
        *codes,
        *_odd_rows(sample, has_codes=bool(codes)),
        *(weights if sample.weighting else []),
        *_penalty(estimate, path),
        *summary.findings(estimate),
    ]


def _quality(sample: Sample) -> str:
    estimate, name = sample.estimate, sample.target_name
    r2, miss = estimate.sums.r2, number(estimate.sums.rmse, 3)
    start = f"On its {estimate.n:,} {'row' if estimate.n == 1 else 'rows'}, the fit"
    if estimate.instruments or not (estimate.is_centred and r2 >= 0):
        return f"{start} misses {name} by {miss} (root mean square)."

    def share(r2: float) -> str:
        return "over 99.9%" if 0.999 < r2 < 1 else f"{r2:.1%}"

    text = (
        f"{start} accounts for {share(r2)} of the variance of {name}, and misses it by {miss} "
        "(root mean square)."
    )
    if estimate.structure and estimate.effects and estimate.structure.r2_within >= 0:
        text += (
            f" That includes the effects of {series(list(estimate.effects.names))}. Of what they "
            f"leave, the terms account for {share(estimate.structure.r2_within)}."
        )
    return text


def _penalty(estimate: Estimate, path: PenaltyPath | None) -> list[str]:
    penalty, notes = estimate.penalty, []
    strengths = ("lasso", "l1", penalty.l1), ("ridge", "l2", penalty.l2)
    if kinds := [f"a {kind} penalty ({n} = {number(v, 6)})" for kind, n, v in strengths if v]:
        units = "per standard deviation" if penalty.standardize else "in its own units"
        notes.append(
            f"The fit has {series(kinds)}, which pulls the slopes towards zero, each {units}. That "
            "gives up some fit to these rows, to make the slopes vary less with the sample."
        )
    if penalty.positive:
        notes.append("No slope may be negative.")
    slopes = estimate.line.coef[1:]
    if not penalty.smooth and (zeros := np.count_nonzero(slopes == 0)):
        notes.append(f"Slopes held at exactly zero: {zeros:,} of {len(slopes):,}.")
    if path:
        rule = (
            "the strongest within one standard error of" if path.rule == "one-se" else "that with"
        )
        miss = number(math.sqrt(path.mse[path.strengths == path.best][0]), 3)
        notes.append(
            f"Cross-validation over {len(path.fold_mse):,} folds chose {path.penalty}, as {rule} "
            f"the least error on held-out rows. It misses those by {miss}."
        )
    return [" ".join(notes)] if notes else []


def _codes(variables: Variables) -> list[str]:
    notes = []
    for name, ends in variables.ends.items():
        for code in ends.codes(len(variables.sample)):
            rows = _listed([f"row {row + 1:,}" for row in code.rows], code.times)
            notes.append(
                f"{name} is {number(code.value)} in {rows}, and its nearest other value is "
                f"{number(code.next_value, 6)}. If that is a code for a missing value, name it "
                "with na (--na) or leave those rows out, and fit again."
            )
    return notes


def _listed(named: list[str], count: int) -> str:
    return series([*named, f"{count - len(named):,} more"] if count > len(named) else named)


def _strongest(sizes: Floats, chosen: Flags) -> Integers:
    rows = np.flatnonzero(chosen)
    return rows[np.argsort(-sizes[rows], kind="stable")[:_NAMED]]


def _far_rows(sample: Sample) -> list[str]:
    """By Bonferroni's test of the largest residual."""
    sizes, estimate = np.abs(sample.scaled_residuals), sample.estimate
    df = len(sample) if sample.influence is None else estimate.df_resid - 1
    is_far = sizes > -special.stdtrit(df, _FALSE_ALARMS / 2 / len(sample))
    is_far &= np.abs(sample.residuals) > _ROUNDING * np.abs(sample.target).max()
    if not (count := int(is_far.sum())):
        return []
    named = []
    for row in _strongest(sizes, is_far):
        value, miss = sample.target[row], sample.residuals[row]
        digits = 4 + math.ceil(math.log10(max(abs(value / miss), 1)))
        named.append(
            f"row {sample.positions[row] + 1:,} ({sample.target_name} is {number(value, digits)}, "
            f"and the fit gives {number(value - miss, digits)})"
        )
    return [
        f"{count:,} {'rows lie' if count > 1 else 'row lies'} further from the fit than normal "
        f"errors would explain: {_listed(named, count)}. Check for errors in the data."
    ]


def _odd_rows(sample: Sample, has_codes: bool) -> list[str]:
    if not sample.is_fitted:
        return [
            f"The plots are of {len(sample):,} rows that differ from the {sample.model.n:,} that "
            "the model was fitted on, so influence is not measured."
        ]
    notes, numbers = _far_rows(sample), sample.positions + 1
    if sample.influence is None:
        return notes
    _, leverage, cooks = sample.influence
    if count := int((sways := cooks > INFLUENTIAL_ABOVE).sum()):
        named = [f"row {numbers[r]:,} ({number(cooks[r], 2)})" for r in _strongest(cooks, sways)]
        notes.append(
            f"{count:,} influential {'rows sway' if count > 1 else 'row sways'} the fit, with a "
            f"Cook's distance above {INFLUENTIAL_ABOVE}: {_listed(named, count)}."
        )
    alone = numbers[leverage == 1]
    if not (notes or has_codes or alone.size):
        row = np.nanargmax(cooks)
        notes.append(
            f"No row is influential alone: the largest Cook's distance is {cooks[row]:.2g}, at row "
            f"{numbers[row]:,}, and concern starts near {INFLUENTIAL_ABOVE}."
        )
    if alone.size:
        notes.append(
            f"{len(alone):,} {'rows each decide' if len(alone) > 1 else 'row decides'} a "
            "coefficient alone (leverage 1), so the fit passes through exactly: "
            f"{_listed([f'row {row:,}' for row in alone[:_NAMED]], len(alone))}."
        )
    return notes
