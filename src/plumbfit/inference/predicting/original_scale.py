"""From the scale of a target such as log(price) back to that of price."""

import math
from dataclasses import dataclass, replace
from typing import Literal, cast

import numpy as np

from plumbfit.arrays import Array, Floats
from plumbfit.core.data.rows import RowSource
from plumbfit.core.factor import Line
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.design.encoder import FormulaRows
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.design.inputs import Inputs
from plumbfit.design.roles import Purpose, Roles
from plumbfit.design.tally import places_of
from plumbfit.errors import InputError, UnavailableError
from plumbfit.formula.transform import Expr, ExprWriter, Transform
from plumbfit.formula.transforms.arithmetic import Constant, Function, Operation, Variable
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.predicting.smearing import (
    UNKNOWN_SMEARING,
    Residuals,
    ResidualSums,
    Smearing,
)

_LOGARITHMS = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)}
_MOST_DOUBT = 0.02
_SHORT_TAIL = 4.0  # a sample will do if no target's logarithm is so far above the mean


@dataclass(frozen=True)
class Original:
    """The target is undone as outer(f(inner(t))), where f is exp, a square or nothing."""

    function: Literal["exp", "square", "none"]
    inner: tuple[float, float]  # each is (slope, constant)
    outer: tuple[float, float]
    name: str | None  # of the column, if the result is one
    factor: float = 1.0  # what noise multiplies the mean of exp by
    centre: float = 0.0  # the mean of the noise under a square
    excess: float = 0.0  # and its variance, which the mean gains
    error: float = 0.0  # of `factor`, as a fraction, or of `excess`

    @classmethod
    def of(cls, estimate: Estimate) -> "Original":
        inputs = estimate.inputs
        if not (undoing := undoing_of(inputs)):
            raise UnavailableError(
                f'scale="original" undoes a logarithm, log1p or a square root, and {inputs.target} '
                "is none of those. Leave it out."
            )
        if undoing.function == "exp":
            return undoing._smeared(estimate)
        if undoing.function == "square":
            if not estimate.is_centred:
                estimate.need_projection('Without an intercept, scale="original"')
            own = _own_residuals(estimate, undoing.inner[0])
            error = own.variance * math.sqrt(2 / estimate.n)
            return replace(undoing, centre=own.mean, excess=own.variance, error=error)
        return undoing

    def _smeared(self, estimate: Estimate) -> "Original":
        smearing = smearing_of(estimate) or UNKNOWN_SMEARING
        if not smearing.doubt <= _MOST_DOUBT:
            raise UnavailableError(
                'scale="original" needs the mean of exp(residual), which this model does not know '
                "to 2%: its noise is too wide for a sample of the rows, its line has moved far in "
                "an update or a merge, or it was saved without it. Call with_smearing(data) on all "
                "the fitted rows, or fit with --smearing."
            )
        # The line's own error already holds the part of this that is linear in the residuals.
        beyond = smearing.variance - estimate.sums.mse * self.inner[0] ** 2
        return replace(self, factor=smearing.factor, error=math.sqrt(max(beyond, 0) / estimate.n))

    def _within(self, values: Array) -> Array:
        return values * self.inner[0] + (self.inner[1] + self.centre)

    def _outer(self, values: Array) -> Array:
        return values * self.outer[0] + self.outer[1]

    def mean(self, fitted: Array) -> Array:
        t = self._within(fitted)
        with np.errstate(over="ignore"):
            if self.function == "exp":
                return self._outer(np.exp(t) * self.factor)
            return self._outer(t * t + self.excess if self.function == "square" else t)

    def slope(self, fitted: Array) -> Array:
        """Of `mean`."""
        t, constant = self._within(fitted), self.inner[0] * self.outer[0]
        if self.function == "exp":
            return np.asarray(np.exp(t) * (self.factor * constant))
        return np.asarray((2 * t if self.function == "square" else 0 * t + 1) * constant)

    def smearing_error(self, means: Floats) -> Floats:
        sizes = means - self.outer[1] if self.function == "exp" else 0 * means + self.outer[0]
        return np.asarray(np.abs(sizes) * self.error)

    def ends(self, fitted: Floats, ends: Floats, reach: float | None) -> Floats:
        """An interval for the mean, which reaches so many errors; with None, for a new value."""
        t, gaps = self._within(fitted), np.sort((ends - fitted) * self.inner[0], axis=0)
        sides, beside = np.array([[-1.0], [1.0]]), (reach or 0.0) * self.error
        with np.errstate(over="ignore"):
            if self.function == "none":
                values = t + gaps
            elif reach is None:
                values = t + gaps - self.centre
                values = np.exp(values) if self.function == "exp" else np.maximum(values, 0) ** 2
            elif self.function == "exp":
                values = np.exp(t + sides * np.hypot(gaps, beside)) * self.factor
            else:
                moves = np.maximum(np.abs(t) + gaps, 0) ** 2 - t * t
                values = t * t + self.excess + sides * np.hypot(moves, beside)
        return np.sort(self._outer(values), axis=0)

    def written(self, writer: ExprWriter, fitted: Expr) -> Expr:
        """`mean`, as an expression."""

        def affine(value: Expr, slope: float, constant: float) -> Expr:
            value = value if slope == 1 else writer.operator("*", value, slope)
            return writer.operator("+", value, constant) if constant else value

        t = affine(fitted, self.inner[0], self.inner[1] + self.centre)
        if self.function == "exp":
            t = writer.function("exp", t)
        elif self.function == "square":
            t = writer.operator("**", t, 2.0)
        slope, constant = self.outer
        return affine(t, slope * self.factor, slope * self.excess + constant)


def _peeled(transform: Transform) -> tuple[Transform, float, float]:
    """What lies inside any constants, with the slope and the constant that give it back."""
    match transform:
        case Operation("+", Constant(c), inside) | Operation("+", inside, Constant(c)):
            slope, constant = 1.0, -c
        case Operation("-", Constant(c), inside):
            slope, constant = -1.0, c
        case Operation("-", inside, Constant(c)):
            slope, constant = 1.0, c
        case Operation("*", Constant(c), inside) | Operation("*", inside, Constant(c)) if c:
            slope, constant = 1 / c, 0.0
        case Operation("/", inside, Constant(c)) if c:
            slope, constant = c, 0.0
        case _:
            return transform, 1.0, 0.0
    core, further, added = _peeled(inside)
    return core, further * slope, further * constant + added


def undoing_of(inputs: Inputs) -> Original | None:
    """With no allowance for noise. None if the target cannot be undone."""
    if not isinstance(inputs, FormulaInputs):
        return None
    core, slope, constant = _peeled(inputs.design.formula.target.transform)
    match core:
        case Variable(use):
            return Original("none", (slope, constant), (1.0, 0.0), use.column)
        case Function("sqrt", argument) | Operation("**", argument, Constant(0.5)):
            unit, less = None, 0.0
        case Function(name, argument) if name in _LOGARITHMS:
            unit, less = _LOGARITHMS[name], float(name == "log1p")
        case _:
            return None
    inside, times, plus = _peeled(argument)
    if any(isinstance(part, Function) for part in inside.walk()):
        return None
    column, outer = inside.use.column if isinstance(inside, Variable) else None, plus - less * times
    if unit is None:
        return Original("square", (slope, constant), (times, outer), column)
    return Original("exp", (slope * unit, constant * unit), (times, outer), column)


def _unit_of(inputs: Inputs) -> float | None:
    """What turns residuals into natural logarithms, if the target is a logarithm."""
    undoing = undoing_of(inputs)
    return undoing.inner[0] if undoing and undoing.function == "exp" else None


def _mean_residual(moments: Moments, line: Line) -> float:
    means = moments.sums[0, :, 0] / moments.weight / moments.scale
    means += moments.shift - np.append(line.shift, line.level)
    return float(means[-1] - means[1:-1] @ line.coef[1:])


def _own_residuals(estimate: Estimate, unit: float) -> Residuals:
    weight, mean = float(estimate.n), 0.0
    if objective := estimate.objective:
        weight = objective.moments.total_weight
        mean = 0.0 if estimate.effects else _mean_residual(objective.moments, estimate.line)
    return Residuals(weight, mean * unit, estimate.sums.mse * unit * unit)


def smearing_of(estimate: Estimate) -> Smearing | None:
    """A fresh fit learns it from its sample, when first asked. None unless the target is a log."""
    if estimate.smearing or not (unit := _unit_of(estimate.inputs)):
        return estimate.smearing
    if estimate.provenance.sample is None or estimate.provenance.origin:
        return UNKNOWN_SMEARING
    return _learned(estimate, estimate.provenance.sample, unit)


def _learned(estimate: Estimate, rows: RowSource, unit: float) -> Smearing:
    own, sampled = cast(FormulaInputs, estimate.inputs).own(rows), not isinstance(rows, FormulaRows)
    seen = ResidualSums.of(own, estimate.line, unit, sampled)
    known, highest = _own_residuals(estimate, unit), _highest_target(estimate, unit)
    return Smearing.of(seen, estimate.n, known, highest)


def with_smearing(estimate: Estimate, data: object, roles: Roles) -> Estimate:
    """With the exact factor, from data that should be the rows that were fitted."""
    if not (unit := _unit_of(estimate.inputs)):
        raise UnavailableError(
            f"Smearing is for a logarithm, and {estimate.inputs.target} is not one. Leave it out."
        )
    rows = estimate.inputs.rows(data, None, Purpose.FITTED, roles)
    seen, known = ResidualSums.of(rows, estimate.line, unit), _own_residuals(estimate, unit)
    weight, _, squares, _ = seen.products[0]
    gap = abs(squares - weight * known.mean_square)
    if seen.n != estimate.n or not gap <= 1e-6 * squares + 1e-18 * weight:
        raise InputError(f"Smearing needs the {estimate.n:,} rows that were fitted.")
    return replace(estimate, smearing=Smearing.of(seen, estimate.n, known, -math.inf))


def with_smearing_at_hand(estimate: Estimate, rows: RowSource) -> Estimate:
    """From all the rows, if the sample would not do and they are in memory.

    Nothing else is read again unasked, as most users never want the factor.
    """
    at_hand = isinstance(rows, FormulaRows) and rows.batches.source.in_memory
    if not (at_hand and (unit := _unit_of(estimate.inputs))):
        return estimate
    moments = estimate.moments_as_read
    mean = moments.shift[-1] + moments.sums[0, -1, 0] / moments.weight / moments.scale[-1]
    if _highest_target(estimate, unit) - mean * unit < _SHORT_TAIL:
        return estimate
    smearing = smearing_of(estimate)
    if not (smearing and smearing.doubt <= _MOST_DOUBT):
        smearing = _learned(estimate, rows, unit)
    return replace(estimate, smearing=smearing)


def _highest_target(estimate: Estimate, unit: float) -> float:
    return float((estimate.moments_as_read.ranges[:, -1] * unit).max())


def pooled_smearing(
    refit: Estimate, sides: tuple[Estimate, ...], added: RowSource | None
) -> Smearing | None:
    """After a merge of the sides, or an update of one with rows of which `added` is a sample."""
    if not (unit := _unit_of(inputs := refit.inputs)):
        return None
    if refit.structure:  # the sides' residuals about the new fit do not follow from their moments
        return UNKNOWN_SMEARING
    assert isinstance(inputs, FormulaInputs)
    parts, knowns, whole = [], [], _own_residuals(refit, unit)
    coef = refit.terms_of(refit.line.coef)
    for side in sides:
        assert isinstance(side.inputs, FormulaInputs)
        assert side.inputs.tally is not None
        assert inputs.tally is not None
        if (places_of(side.inputs.tally.keys, inputs.tally.keys) < 0).any():  # levels were respelt
            return UNKNOWN_SMEARING
        moments = side.inputs.tally.arranged(inputs.keys)
        mse = LeastSquares(moments, inputs.intercept, Penalty()).mse(coef)
        mean = _mean_residual(moments, refit.line)
        knowns.append(Residuals(moments.total_weight, mean * unit, mse * unit * unit))
        before = smearing_of(side) or UNKNOWN_SMEARING
        parts.append(before.moved(_own_residuals(side, unit), knowns[-1]))
    if added is not None and whole.weight > knowns[0].weight:
        knowns.append(whole.without(knowns[0]))
        seen = ResidualSums.of(added, refit.line, unit, sampled=True)
        highest = _highest_target(refit, unit)
        highest = highest if highest > _highest_target(sides[0], unit) else -math.inf
        parts.append(Smearing.of(seen, refit.n - sides[0].n, knowns[-1], highest))
    return Smearing.pooled(parts, [known.weight for known in knowns])
