"""What a model's file may hold and give no row away. `core.disclosure` has the mathematics."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from plumbfit.arrays import Floats, Integers
from plumbfit.core.constraints import Constraints
from plumbfit.core.data.rows import Block
from plumbfit.core.disclosure.exposure import FEW, Exposure
from plumbfit.core.disclosure.lone_rows import NEARLY_ALL, KnownRows
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.core.projection import Projection
from plumbfit.design.effects import Effects
from plumbfit.design.inputs import Inputs
from plumbfit.errors import InputError, warn
from plumbfit.inference.covariance import CLASSICAL
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.provenance import Origin
from plumbfit.inference.structure import Structure
from plumbfit.phrases import count_of

if TYPE_CHECKING:
    from plumbfit.inference.reduction import Reduction

_SPARE_ROWS = 10
_ROUNDING = 1e-14
_MOST_LEVERAGE = 0.75  # of the most that a row can have; from there on it stands out
_LEAST_ELSEWHERE = 0.1  # a second effect spreads a little of any column over all the rows
_CONSENT = "save with moments=True (--moments)"


@dataclass(frozen=True)
class Disclosure:
    """What goes into the file beside the coefficients."""

    moments: bool  # and with them the covariance and the noise's spread
    constraints: Constraints | None
    gaps: Floats | None  # of the absorbed levels, with NaN for each that is kept out
    history: bool = True
    consent: bool = False
    cause: str | None = None  # why moments that were not declined are left out

    def report(self, estimate: Estimate) -> None:
        origin, effects = estimate.provenance.origin, estimate.effects
        was_in_file = estimate.provenance.loaded or (origin and origin.cleared)
        is_news = not (self.consent or was_in_file)
        if is_news and (factors := estimate.inputs.rare_bounds()):
            warn(
                f"The file shows the exact lowest and highest value in {' and '.join(factors)}, "
                "which predictions need, and one of those belongs to only one or two rows. To keep "
                "them out, write Boundary.knots=[low, high], or a list of breaks for cut. If they "
                f"are no secret, {_CONSENT}."
            )
        notes = []
        if is_news and self.moments and effects and (small := effects.level_with_at_most(FEW)):
            notes.append(
                f"The level {small} has only two rows, and its saved value shows their mean "
                "target, less the terms."
            )
        if effects and (lost := self._levels_lost(effects)):
            notes.append(
                f"The file predicts NaN for {lost:,} of the absorbed levels: each has only two "
                "rows, and its values of the left-out columns are omitted, as some are rare."
            )
        if notes:
            warn(f"{' '.join(notes)} If the rows are no secret, {_CONSENT}.")
        if self.cause:
            warn(
                f"Saved without moments and covariance, as {self.cause}, which the sums would "
                "reveal; a coefficient may still show a row's target. The file predicts, but "
                f"cannot update, merge or give standard errors. To keep them, {_CONSENT}."
            )

    def _levels_lost(self, effects: Effects) -> int:
        if self.gaps is None or effects.gaps is None:
            return 0
        had_gaps = (effects.counts > 0) & ~np.isnan(effects.gaps[:, 0])
        return int(np.count_nonzero(had_gaps & np.isnan(self.gaps[:, 0])))


def disclosure(estimate: Estimate, moments: bool | None) -> Disclosure:
    """Apply the `moments` option. Raises where leaving them out would be a loss, or no help."""
    if moments not in (None, True, False):
        raise InputError(f"moments must be True, False or None, not {moments!r}.")
    provenance, constraints = estimate.provenance, estimate.sums.constraints
    consent = provenance.consent if moments is None else bool(moments)
    gaps = _shown_gaps(estimate, consent)
    if consent:
        estimate.need_projection("Saving moments")
        return Disclosure(True, constraints, gaps, consent=True)
    if not estimate.objective:
        return Disclosure(False, constraints, gaps)
    if moments is None and estimate.n <= FEW:
        raise InputError(
            f"Nothing was saved, as a model of one or two rows shows them. If they are no secret, "
            f"{_CONSENT}."
        )
    audit = _Audit(estimate)
    if not (cause := audit.cause()):
        return Disclosure(moments is None, constraints, gaps)
    if moments is None and (provenance.origin or provenance.loaded):
        raise InputError(
            f"Nothing was saved, as {cause}, which the sums would reveal. Add more rows first; or, "
            f"if those are no secret, {_CONSENT}; or with moments=False (--no-moments), after "
            "which the model cannot be updated."
        )
    # Each step of a history is a gradient, which is made of the same sums.
    cause = cause if moments is None else None
    return Disclosure(False, audit.constraints(), gaps, history=False, cause=cause)


def _shown_gaps(estimate: Estimate, consent: bool) -> Floats | None:
    """A level's gaps are its values of the columns that the effects determine, such as `treated`.

    Those of a level of a few rows are shown only if they mark a group of more than a few levels.
    """
    effects, constraints = estimate.effects, estimate.sums.constraints
    if not (effects and constraints) or effects.gaps is None:
        return None
    shown = effects.counts > (0 if consent else FEW)
    for at in effects.places.values():
        levels = np.flatnonzero(effects.counts[at]) + at.start
        is_common = _alike(effects.gaps[levels], constraints.tolerances) > FEW
        omitted = np.count_nonzero(~(shown[levels] | is_common))
        if not 0 < omitted <= FEW:  # or the omission itself would single them out
            shown[levels] |= is_common
    return np.where(shown[:, None], effects.gaps, np.nan)


def _alike(rows: Floats, tolerances: Floats) -> Integers:
    """For each row, how many have the same values, itself included. NaN is like nothing."""
    groups = np.zeros(len(rows), int)
    for values, tolerance in zip(rows.T, tolerances, strict=True):
        order = np.lexsort([values, groups])
        same = (np.diff(groups[order]) == 0) & (np.diff(values[order]) <= tolerance)
        groups[order] = np.append(0, np.cumsum(~same))
    return np.bincount(groups)[groups]


@dataclass(frozen=True)
class _Audit:
    estimate: Estimate

    def cause(self) -> str | None:
        """What would give a row away, in words."""
        estimate, provenance = self.estimate, self.estimate.provenance
        if provenance.cleared:
            return self._in_covariance()
        if estimate.structure:
            return self._in_structure(estimate.structure) or self._in_covariance()
        if estimate.n < estimate.rank + FEW:
            return f"there are only {estimate.n:,} rows for {len(estimate.inputs.terms):,} terms"
        return (
            self._in_levels()
            or _in_columns(estimate.inputs, self._exposure)
            or self._in_covariance()
            or self._in_difference()
        )

    def _in_structure(self, structure: Structure) -> str | None:
        """The file's sums follow from those of the plain columns, which are judged for them."""
        estimate, effects = self.estimate, structure.effects
        if estimate.df_resid < FEW:
            return f"there are only {estimate.n:,} rows for all of the terms and effects"
        if not structure.reduction:
            return "the rows of a loaded model are gone, and one might stand out"
        inputs, moments = structure.reduction.held
        objective = LeastSquares(moments, True, Penalty())
        sums = Projection(objective, objective.factor.line(), exact=True)
        plain = replace(estimate, inputs=inputs, sums=sums, covariance=CLASSICAL, structure=None)
        if cause := _Audit(plain).cause():
            return cause
        small = effects.level_with_at_most(FEW) if effects else None
        if small and not self._varies_in_many_levels(structure.reduction):
            return (
                f"the level {small} has only two rows, and some column may vary mostly within one "
                "such level"
            )
        return None

    def _varies_in_many_levels(self, reduction: "Reduction") -> bool:
        """Whether the sample shows it of every combination of the columns.

        A file has no level's own sums, only their total within the levels. But for a column that
        varies within one level of two rows, that total is the difference of those rows.
        """
        provenance, absorption = self.estimate.provenance, reduction.absorption
        sample = (provenance.origin or provenance).sample
        if not (sample and absorption):
            return False
        blocks = [block for block in reduction.first_rows(sample).blocks() if block.rows]
        within = Exposure(absorption.within, blocks).with_target()
        known = KnownRows(Factorisation(within.moments, True), list(within.blocks))
        share = known.least_share([_MOST_LEVERAGE * _room_in_levels(block) for block in blocks])
        return share > _LEAST_ELSEWHERE * sum(block.rows for block in blocks) / self.estimate.n

    def _in_levels(self) -> str | None:
        for cell in self.estimate.inputs.cells():
            if cell.rows <= FEW:
                return f"the level {cell.name} has only one or two rows"
            if cell.rows < cell.columns + FEW:
                return f"the level {cell.name} has only {cell.rows} rows for {cell.columns} terms"
        return None

    def _in_difference(self) -> str | None:
        """Whoever has the earlier files too has the moments of the new rows on their own."""
        inputs, earlier = self.estimate.inputs, self.estimate.provenance.earlier_files
        added = self.estimate.n - sum(moments.n for _, moments in earlier)
        if not earlier or not added:
            return None
        differs = "this file would differ from the earlier one by just"
        if added <= FEW:
            return f"{differs} {count_of(added, 'new row')}"
        rows = Counter({cell.name: cell.rows for cell in inputs.cells()})
        for old, _ in earlier:
            rows.subtract({cell.name: cell.rows for cell in old.cells()})
        for name, count in rows.items():
            if 0 < count <= FEW:
                return f"{differs} one or two rows of the level {name}"
        if self._has_rare_new_flag():
            return f"{differs} one or two rows with some value of a flag"
        return None

    def _has_rare_new_flag(self) -> bool:
        estimate, provenance = self.estimate, self.estimate.provenance
        columns = _numbers(estimate.inputs)
        new = estimate.projection.objective.moments.selected(columns)
        for inputs, moments in provenance.earlier_files:
            new -= moments.selected(_numbers(inputs))
        for flag in Exposure(new).with_target().rare_flags():
            # Uneven weights hide a count from the moments, but not from the rows at hand.
            blocks = provenance.sample.blocks() if provenance.sample else ()
            values = [block.counted().matrix([columns[flag]])[0] for block in blocks]
            counts = np.unique(np.concatenate([[], *values]), return_counts=True)[1]
            if np.count_nonzero(counts > FEW) < 2:
                return True
        return False

    def _in_covariance(self) -> str | None:
        """The meat is a sum of squares of scores. If it is nearly one square, that may be a row."""
        covariance, solved = self.estimate.covariance, self.estimate.projection.factorisation
        meat = covariance.meat
        # With one term that has an error, it is one square however many rows make it up.
        if meat is None or not meat.any() or len(meat) - len(covariance.unsupported) == 1:
            return None
        if np.linalg.norm(shares := meat / meat.trace()) < NEARLY_ALL:
            return None
        # Every row has a part along the ones. Scores within fixed effects have none.
        ones = solved.whitener @ solved.moments.sums[0, :-1, 0]
        if ones @ shares @ ones < _ROUNDING * (ones @ ones):
            return None
        return "one row or cluster makes up nearly all of the robust covariance"

    @cached_property
    def _exposure(self) -> Exposure:
        inputs, provenance = self.estimate.inputs, self.estimate.provenance
        moments = self.estimate.projection.factorisation.moments
        exposure = _exposure_of(Origin(inputs, moments, provenance.sample, False))
        if origin := provenance.origin:
            return replace(exposure, cleared=_witness(origin, inputs))
        return exposure

    def constraints(self) -> Constraints | None:
        """Stricter if need be: on a level of one row, x:level is that row's x times level."""
        constraints = self.estimate.sums.constraints
        if not constraints or self.estimate.structure:
            return constraints
        solved = self.estimate.projection.factorisation
        return constraints.within(solved, *self._exposure.lost_relations())


def _room_in_levels(block: Block) -> Floats:
    """The most leverage that each row can have within the effects."""
    assert block.effects is not None
    assert block.effects.weights is not None
    lightest = block.effects.weights[block.effects.codes].min(axis=1)
    return np.asarray(1 - block.float_weights() / lightest)


def _exposure_of(origin: Origin) -> Exposure:
    blocks = list(origin.sample.blocks()) if origin.sample else []
    crowds = [cell.weight for cell in origin.inputs.cells() if cell.rows > FEW]
    return Exposure(origin.moments, blocks, crowds=crowds)


def _in_columns(inputs: Inputs, exposure: Exposure) -> str | None:
    column = exposure.column()
    if column == 0:
        return "one row has nearly all of the weight"
    if column is not None:
        return f"{_features(inputs)[column]} singles out one or two rows"
    if exposure.of_target().column() is not None:
        return f"a value of {inputs.target} singles out one or two rows"
    # With few rows to spare, some are left with nearly all of the residuals by chance.
    spare = exposure.moments.n >= _SPARE_ROWS + 2 * exposure.moments.size
    if spare and exposure.with_target().column() is not None:
        return f"the terms determine {inputs.target} on all but one or two rows"
    return None


def _witness(origin: Origin, inputs: Inputs) -> Moments | None:
    """The moments of the origin's rows that do not stand out, in these inputs' columns."""
    exposure = _exposure_of(origin)
    safe = origin.cleared or not _in_columns(origin.inputs, exposure)
    moments = origin.moments if safe else exposure.common_moments()
    if not moments:
        return None
    # A former baseline's column stays empty, which only makes it a suspect.
    positions = {name: position for position, name in enumerate(_features(inputs))}
    places = [positions.get(name, -1) for name in _features(origin.inputs)]
    return moments.arranged(np.array([*places, len(positions)]), len(positions) + 1)


def _numbers(inputs: Inputs) -> list[int]:
    """The columns that no category is part of: the ones, features in order of name, the target."""
    features = zip(inputs.terms[inputs.intercept :], inputs.owners[inputs.intercept :], strict=True)
    plain = sorted(
        (sorted(name.split(":")), column)
        for column, (name, owner) in enumerate(features, 1)
        if not inputs.factors[owner] & inputs.categories
    )
    return [0, *(column for _, column in plain), -1]


def _features(inputs: Inputs) -> list[str | None]:
    return [None, *inputs.terms[inputs.intercept :]]
