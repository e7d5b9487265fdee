"""Two-stage least squares, and the tests of its instruments."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.data.rows import Block, RowSource
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.projection import Projection
from plumbfit.core.reduced import FirstStage
from plumbfit.design.inputs import Inputs
from plumbfit.errors import InputError
from plumbfit.inference.conclusions import hypotheses
from plumbfit.inference.covariance import Robust
from plumbfit.inference.dependencies import claim_order
from plumbfit.inference.distributions import chi_square_tail, f_tail, ratio
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.robust.sandwich import sandwich
from plumbfit.inference.structure import Instruments, Test
from plumbfit.phrases import count_of


@dataclass(frozen=True)
class TwoStages:
    first: FirstStage
    order: Integers  # in which the second stage's features claim their place
    coef: Floats  # of the endogenous terms
    moments: Moments  # of the second stage
    endogenous: tuple[str, ...]
    names: tuple[str, ...]  # of the instruments
    plain_sum: float  # the residual sum of squares without instruments
    projected_sum: float  # what the instruments explain of the residuals

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        moments: Moments,
        exogenous: int,
        count: int,
        names: Sequence[str],
        absorbed: int,
    ) -> Self:
        """See `FirstStage` for the columns. `count` of them are endogenous."""
        intercept = inputs.intercept
        first = FirstStage.of(moments, intercept, exogenous, count)
        order = claim_order(inputs)
        order = order[np.argsort((order > 0) & (order <= count), kind="stable")]
        plain = Factorisation(moments.selected(first.second_columns), intercept, order=order)
        second = Factorisation(first.projected, intercept, order=order)
        terms = tuple(inputs.terms[intercept:][:count])
        needed = int(np.count_nonzero(plain.pivots[1 : count + 1]))
        if not needed:
            raise InputError(
                f"There is nothing to instrument, as the other terms or the absorbed effects "
                f"determine {', '.join(terms[:8]) or 'the endogenous terms'}. Remove those "
                "that do, or the instruments."
            )
        if first.instruments < needed:
            redundant = len(names) - first.instruments
            cause = ", once those that the other columns or the effects determine are left out"
            raise InputError(
                f"There are too few instruments: {first.instruments:,} for "
                f"{count_of(needed, 'endogenous column')}{cause if redundant else ''}. Give at "
                "least one instrument for each."
            )
        if second.rank < plain.rank:
            raise InputError(
                "The instruments do not identify the endogenous terms: they predict none of one of "
                "them, or of a combination of them. Give other instruments."
            )
        if first.solved.rank + absorbed >= moments.n:
            raise InputError(
                f"There are too many instruments: with the other terms they fit all {moments.n:,} "
                "rows exactly, which gives least squares. Use fewer."
            )
        coef = second.line().coef[1 : count + 1]
        sums = plain.residual_sum(), second.residual_sum()
        return cls(first, order, coef, first.second_stage(coef), terms, tuple(names), *sums)

    @property
    def second_rows(self) -> Callable[[Block], Block]:
        return partial(self.first.second_rows, self.coef)

    def tests(self, estimate: Estimate) -> Instruments:
        solved, instruments = self.first.solved, self.first.instruments
        rows = estimate.n - estimate.absorbed
        kept = np.flatnonzero(estimate.projection.estimable[1 : len(self.coef) + 1])
        explained, df = solved.target_projections[:-1, -instruments:], rows - solved.rank
        left = self.first.remainders.symmetric()[0, 1:-1, 1:-1] / df
        strengths = ratio(np.square(explained).sum(axis=1) / instruments, left.diagonal().clip(0))
        strengths[np.setdiff1d(np.arange(len(strengths)), kept)] = math.nan
        unmixed = np.linalg.inv(np.linalg.qr(explained[kept].T, mode="r"))
        noisiest = np.linalg.eigvalsh(unmixed.T @ left[np.ix_(kept, kept)] @ unmixed)[-1]

        spare, residual_sum = instruments - len(kept), estimate.projection.residual_sum
        sargan = float(ratio(rows * self.projected_sum, residual_sum)) if spare else math.nan
        # Wu and Hausman add the first stage's residuals to the plain fit.
        controls = Factorisation(self.first.remainders, False)
        full_sum = self.projected_sum + controls.residual_sum()
        df_full = estimate.df_resid - controls.rank
        gain = ratio(max(self.plain_sum - full_sum, 0.0), controls.rank or math.nan)
        hausman = float(ratio(gain * (df_full if df_full > 0 else math.nan), full_sum))
        return Instruments(
            self.endogenous,
            self.names,
            tuple(_f_test(f, instruments, df) for f in strengths.tolist()),
            float(ratio(1 / instruments, max(noisiest, 0.0))),
            Test(sargan, spare, chi_square_tail(sargan, spare) if spare else math.nan),
            _f_test(hausman, controls.rank, df_full),
        )

    def robust_tests(
        self, estimate: Estimate, cov: Robust, rows: Callable[[Callable[[Block], Block]], RowSource]
    ) -> tuple[Test, ...]:
        """Each first stage's Wald test. `rows` applies a step to the rows with all the columns."""
        assert estimate.instruments is not None
        solved, count, tests = self.first.solved, self.first.instruments, []
        for term, classical in enumerate(estimate.instruments.first_stage):
            if not math.isfinite(classical.statistic):
                tests.append(classical)
                continue
            columns = [*range(solved.features), solved.features + term]
            objective = LeastSquares(solved.moments.selected(columns), solved.intercept, Penalty())
            sums = Projection(objective, objective.factor.line(), exact=True)
            stage = replace(estimate, line=sums.line, sums=sums)
            covariance = sandwich(stage, cov, rows(partial(_selected, columns)), False)
            stage, f = replace(stage, covariance=covariance), math.nan
            # Whitened, the instruments come last, and the other columns are partialled out of them.
            if (
                covariance.meat is not None
                and max(covariance.unsupported, default=0) < self.first.exogenous
            ):
                meat, coef = covariance.meat[-count:, -count:], sums.whitened_coef[-count:]
                if np.linalg.matrix_rank(meat, rtol=1e-13, hermitian=True) == count:
                    f = float(coef @ np.linalg.solve(meat, coef)) / count
            test = hypotheses.FTest.of(f, count, stage)
            tests.append(Test(test.f, test.df, test.p, test.df_resid))
        return tuple(tests)


def _f_test(f: float, df: int, df_resid: int) -> Test:
    return Test(f, df, math.nan if math.isnan(f) else float(f_tail(f, df, df_resid)), df_resid)


def _selected(columns: list[int], block: Block) -> Block:
    places = np.full(block.size + 1, -1)
    places[columns] = np.arange(len(columns))
    return replace(block, size=len(columns), places=places[block.stored_places()])
