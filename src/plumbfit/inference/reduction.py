"""From the sums of a formula with a | to plain least squares, and back to its estimate."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Self, TypeAlias, TypeVar

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.absorbing.absorption import Absorption, without_effects
from plumbfit.core.absorbing.rows import RowEffects
from plumbfit.core.data.doubles import two_sum
from plumbfit.core.data.rows import Block, RowSource
from plumbfit.core.factor import Factorisation, Line
from plumbfit.core.moments import Moments
from plumbfit.core.parallel.blas import serial_blas
from plumbfit.core.reduced import Reduced, TargetSums
from plumbfit.design.effects import Effects
from plumbfit.design.encoder import FormulaRows, SampledRows
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.formula.coding import ONES, TARGET, Key
from plumbfit.inference.covariance import Covariance, Robust
from plumbfit.inference.dependencies import claim_order
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.instruments import TwoStages
from plumbfit.inference.predicting.noise import UNKNOWN
from plumbfit.inference.provenance import Held
from plumbfit.inference.robust.sandwich import sandwich
from plumbfit.inference.structure import Structure

Result = TypeVar("Result")
_Step: TypeAlias = Callable[[Block], Block]

_VALUES_AT_ONCE = 1 << 22
_MANY_ROWS = 100_000  # from which BLAS's own threads would wake, and contend with ours


@dataclass(frozen=True)
class Reduction:
    inputs: FormulaInputs  # the model's own, without instruments
    keys: list[Key]  # of the columns that are read, as `FirstStage` orders them
    absorption: Absorption | None
    effects: Effects | None
    stages: TwoStages | None
    moments: Moments  # of the problem that is solved
    target: TargetSums

    @classmethod
    def of(cls, whole: FormulaInputs) -> Self:
        """From inputs with the tally of every column."""
        tally, formula = whole.tally, whole.design.formula
        assert tally is not None
        inputs, endogenous = whole.structural(), formula.endogenous_names
        last = [column.key for column in inputs.columns if column.term in endogenous]
        first = [column.key for column in inputs.columns if column.term not in endogenous]
        instruments = whole.columns[len(inputs.columns) :]
        keys = [ONES, *first, *(column.key for column in instruments), *last, TARGET]
        moments = gross = tally.arranged(keys)
        absorption, effects = None, None
        if tally.effects:
            absorption = Absorption.of(tally.effects.merged(keys), moments)
            known = absorption.levels, absorption.counts, absorption.links, absorption.singletons
            effects = Effects(formula.effect_columns, *known, roots=absorption.roots)
            moments, gross = absorption.within, absorption.gross
        target = TargetSums(*(_spread(sums, formula.intercept) for sums in (gross, moments)))
        stages = None
        if formula.endogenous:
            names, absorbed = [c.name for c in instruments], effects.links.rank() if effects else 0
            stages = TwoStages.of(inputs, moments, 1 + len(first), len(last), names, absorbed)
            moments = stages.moments
        return cls(inputs, keys, absorption, effects, stages, moments, target)

    @property
    def held(self) -> Held:
        """The inputs and the moments of all the columns, as they were read."""
        whole = self.inputs.whole
        assert whole is not None
        assert whole.tally is not None
        return whole, whole.tally.arranged(whole.keys)

    def claim_order(self) -> Integers:
        return self.stages.order if self.stages else claim_order(self.inputs)

    def completed(self, estimate: Estimate) -> Estimate:
        """From that of the reduced problem."""
        sums = Reduced(estimate.projection, self.target)
        estimate, effects = replace(estimate, sums=sums, noise_source=UNKNOWN), None
        if self.effects:
            line, effects = self._fitted_effects(sums)
            inputs = replace(self.inputs, effects=effects)
            estimate = replace(estimate, inputs=inputs, line=line, absorbed=effects.links.rank())
        instruments = self.stages.tests(estimate) if self.stages else None
        return replace(estimate, structure=Structure(effects, instruments, sums.r2_within, self))

    def _fitted_effects(self, sums: Reduced) -> tuple[Line, Effects]:
        absorption, effects = self.absorption, self.effects
        assert absorption is not None
        assert effects is not None
        own = self.stages.first.second_columns if self.stages else np.arange(len(self.keys))
        shift, scale = absorption.gross.shift[own], absorption.gross.scale[own]

        def by_level(coef: Floats) -> Floats:
            """Each level's value in some combinations of the model's scaled columns."""
            spread = np.zeros((absorption.values.shape[1], *coef.shape[1:]))
            spread[own[1 : len(coef)]] = coef[1:]
            return np.asarray(np.einsum("ij,j...->i...", absorption.values, spread))

        values = by_level(np.append(-sums.line.coef, 1.0) / scale)
        gaps = None
        if constraints := sums.constraints:
            relations = constraints.relations
            gaps = by_level(relations.T)
            gaps[effects.places[effects.names[0]]] += relations @ (shift * scale)[:-1]
        mean = float(np.einsum("i,i", absorption.weights, values)) / absorption.gross.weight
        values[effects.places[effects.names[0]]] -= mean
        line = Line(sums.line.coef, shift[:-1], *two_sum(shift.item(-1), mean))
        return line, replace(effects, values=values, marks=absorption.marks, gaps=gaps)

    def first_rows(self, rows: RowSource) -> "_Changed":
        """The model's rows, with all of `keys` and without the effects."""
        assert isinstance(rows, FormulaRows | SampledRows)
        encoder = replace(rows.encoder, keys=self.keys, effects=self.effects)
        changed = _Changed(replace(rows, encoder=encoder), ())
        if not (absorption := self.absorption):
            return changed
        gross = absorption.gross
        weights = absorption.weights / gross.weight_scale
        return changed.then(partial(_within, absorption.values, weights, gross.shift, gross.scale))

    def rows(self, rows: RowSource) -> RowSource:
        """The model's rows, as those of the reduced problem."""
        first = self.first_rows(rows)
        return first.then(self.stages.second_rows) if self.stages else first

    def covariance(
        self, estimate: Estimate, cov: Robust, rows: RowSource, verify: bool
    ) -> Covariance:
        with serial_blas() if estimate.n > _MANY_ROWS else nullcontext():
            covariance = sandwich(estimate, cov, self.rows(rows), verify)
        if not self.stages or covariance.withheld:
            return covariance
        tests = self.stages.robust_tests(estimate, cov, self.first_rows(rows).then)
        return replace(covariance, first_stage=tests)


def _spread(moments: Moments, centred: bool) -> float:
    return float(Factorisation(moments.selected([0, -1]), centred).spreads[-1])


def _within(values: Floats, weights: Floats, shift: Floats, scale: Floats, block: Block) -> Block:
    assert block.effects is not None
    codes = block.effects.codes
    columns = without_effects(block, shift, scale, values)
    if (scale != 1).any():
        columns /= scale[1:, None]
    plain = replace(block, dense=(columns.T,), sparse=None, places=None, float32=frozenset())
    return replace(plain, effects=RowEffects(codes, weights=weights))


@dataclass(frozen=True)
class _Changed:
    """Rows after some steps, in slices, as a step may make sparse columns dense."""

    source: RowSource
    steps: tuple[_Step, ...]

    def then(self, step: _Step) -> "_Changed":
        return _Changed(self.source, (*self.steps, step))

    def blocks(self) -> Iterator[Block]:
        return (part for block in self.source.blocks() for part in _changed(self.steps, block))

    def fold(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return self.source.fold(partial(_folded, self.steps, task, merge), merge)


def _changed(steps: tuple[_Step, ...], block: Block) -> Iterator[Block]:
    for part in block.counted().slices(_VALUES_AT_ONCE // block.size + 1):
        yield reduce(lambda rows, step: step(rows), steps, part)


def _folded(
    steps: tuple[_Step, ...],
    task: Callable[[Block], Result],
    merge: Callable[[Result, Result], Result],
    block: Block,
) -> Result:
    return reduce(merge, map(task, _changed(steps, block)))
