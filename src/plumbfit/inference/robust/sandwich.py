"""Robust covariances, by a second pass over the rows.

Each is (XᵀX)⁻¹·M·(XᵀX)⁻¹ for some sum M, the meat, of products of scores w·e·x. M is summed over
whitened columns, where XᵀX is the identity, so that float64 is enough.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.core.cluster_sums import Storage
from plumbfit.core.data.rows import Block, RowSource
from plumbfit.core.parallel.blas import serial_blas_for
from plumbfit.core.projection import Projection
from plumbfit.errors import InputError
from plumbfit.inference.covariance import (
    Cluster,
    Cov,
    Covariance,
    DriscollKraay,
    Heteroskedastic,
    NeweyWest,
    Robust,
    exceeds,
    root_of,
)
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.robust.clusters import ClusterMeat
from plumbfit.inference.robust.nested_effects import NestedMeat, nested_by_name
from plumbfit.inference.robust.scores import (
    FAINT,
    NO_ROOM,
    Audit,
    Meat,
    Scorer,
    Scores,
    Sweep,
    room_in,
)
from plumbfit.inference.robust.serial import DriscollKraayMeat, newey_west_meat

_LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
_MOST_CANCELLATION = 2e4  # which leaves eleven digits
_LONE_ROW = (
    "rest on a row of leverage 1, such as the only row of a level, whose residual says nothing of "
    "its noise"
)


def sandwich(estimate: Estimate, cov: Robust, rows: RowSource, verify: bool) -> Covariance:
    """With `verify`, refuse rows whose residuals are not those of the fit."""
    if not estimate.df_resid:
        reason = "there are as many terms as rows, so no residual is left"
        return Covariance(str(cov), withheld=reason)
    start = _starter(cov)
    if estimate.effects and isinstance(cov, Cluster):
        start = partial(NestedMeat.of, start, cov.jackknife, nested_by_name(estimate.effects, cov))
    covariance = _one_pass(estimate, start, rows, verify)
    with serial_blas_for(estimate.rank):
        axes = _axes_if_faint(covariance, estimate.projection)
    if axes is None:
        return covariance
    # Along these axes, the noisy rows' scores do not round away those of the quiet ones.
    with serial_blas_for(estimate.rank):
        turned = replace(estimate, sums=estimate.projection.turned(axes))
        covariance = _one_pass(turned, start, rows, verify=False)
        assert covariance.meat is not None
        root = root_of(covariance.meat) @ axes
        return replace(covariance, meat=root.T @ root, known_root=root)


def _one_pass(
    estimate: Estimate, start: Callable[[Sweep], Meat], rows: RowSource, verify: bool
) -> Covariance:
    meat, audit = rows.fold(partial(_of_block, Scorer.of(estimate), start), _add_pairs)
    _require_fitted_rows(estimate, audit, verify)
    with serial_blas_for(estimate.rank, estimate.n):
        covariance = meat.finish(estimate, rows)
    lone = dict.fromkeys(np.flatnonzero(audit.lone_shares > NO_ROOM).tolist(), _LONE_ROW)
    return replace(covariance, unsupported={**lone, **covariance.unsupported})


def _axes_if_faint(covariance: Covariance, projection: Projection) -> Floats | None:
    """The meat's own axes, one a row, if a variance that will be used is lost in its rounding."""
    meat = covariance.meat
    assert meat is not None
    greatest = meat.diagonal().max(initial=0.0)
    if not (projection.residual_sum and greatest > 0) or exceeds(meat, FAINT * greatest):
        return None
    kept = covariance.supported_among(projection.factorisation.pivots > 0)
    if covariance.unsupported or (covariance.df or math.inf) < len(meat):
        # Then some directions have no variance at all, so only the terms' own are judged.
        terms = projection.partialled[kept]
        if (np.einsum("ij,ij->i", terms @ meat, terms) > FAINT * greatest).all():
            return None
    # Raised within the span of the terms that have an error, so that no axis straddles its edge.
    span = projection.span(kept)
    apart = span @ (span.T @ meat @ span + greatest * np.eye(span.shape[1])) @ span.T
    return np.asarray(np.linalg.eigh(apart)[1].T)


def require_possible(cov: Cov, effects: int, instrumented: bool) -> None:
    """Refuse a covariance that cannot be right beside so many absorbed effects, or instruments."""
    by_leverage = cov in ("HC2", "HC3")
    if instrumented and (by_leverage or (isinstance(cov, Cluster) and cov.jackknife)):
        raise InputError(
            "HC2, HC3 and the jackknife rest on leverage, which a fit with instruments does not "
            "have. Use HC1, or Cluster without jackknife."
        )
    if by_leverage and effects > 1:
        raise InputError(
            f"{cov} needs each row's leverage, which is known for only one absorbed effect. Use "
            "HC1 or Cluster, or write the smaller effects as terms, with C()."
        )


def _starter(cov: Robust) -> Callable[[Sweep], Meat]:
    match cov:
        case Cluster():
            # The ids themselves come with the rows, and need not travel to each worker.
            return partial(ClusterMeat.of, str(cov), cov.jackknife)
        case NeweyWest():
            return partial(newey_west_meat, cov)
        case DriscollKraay():
            return partial(DriscollKraayMeat.of, cov)
    return partial(_RowMeat.of, cov)


def _of_block(scorer: Scorer, start: Callable[[Sweep], Meat], block: Block) -> tuple[Meat, Audit]:
    sweep = Sweep(scorer, block)
    with serial_blas_for(scorer.whitening.rank, block.rows):
        return start(sweep), sweep.audit


def _add_pairs(a: tuple[Meat, Audit], b: tuple[Meat, Audit]) -> tuple[Meat, Audit]:
    return a[0] + b[0], a[1] + b[1]


def _require_fitted_rows(estimate: Estimate, audit: Audit, verify: bool) -> None:
    if audit.rows != estimate.n:
        raise InputError(
            f"Robust errors need the {estimate.n:,} rows that were fitted, but the data now has "
            f"{audit.rows:,}. Pass all of them, unchanged."
        )
    if verify and not estimate.projection.could_leave(audit.residual_sum):
        raise InputError("These are not the rows that were fitted: their R² differs. Pass those.")


@dataclass(frozen=True)
class _RowMeat:
    """Each row on its own."""

    kind: Heteroskedastic
    total: Floats

    @classmethod
    def of(cls, kind: Heteroskedastic, sweep: Sweep) -> Self:
        is_sparse = sweep.block.sparse is not None and not _LEVERAGE_POWERS[kind]
        if is_sparse and (total := _summed_as_stored(sweep)) is not None:
            return cls(kind, total)

        def of_slice(scores: Scores) -> Floats:
            columns, factors = scores.columns(), scores.factors
            if power := _LEVERAGE_POWERS[kind]:
                room = room_in(scores.block) - scores.weights * np.einsum(
                    "ij,ij->j", columns, columns
                )
                factors /= np.where(room > NO_ROOM, room, np.inf) ** (power / 2)
            columns *= factors
            return columns @ columns.T

        return cls(kind, sweep.fold(of_slice, operator.add))

    def __add__(self, other: Self) -> Self:
        return replace(self, total=self.total + other.total)

    def finish(self, estimate: Estimate, rows: RowSource) -> Covariance:
        factor = estimate.n / estimate.df_resid if self.kind == "HC1" else 1
        return Covariance(self.kind, factor * self.total)


def _summed_as_stored(sweep: Sweep) -> Floats | None:
    """The meat at the cost of the rows' entries. None if whitening it afterwards loses digits."""
    storage = Storage(sweep.block, sweep.scorer.whitening)
    whiten, lines = storage.matrix(sweep.scorer.whitening), storage.lines
    table = np.zeros((len(whiten), len(whiten)))
    sweep.in_turn(storage, lambda scores, rows: rows.add_products(table, np.square(scores.factors)))
    table[:lines, lines:] = table[lines:, :lines].T
    meat = whiten.T @ table @ whiten
    sizes = table.diagonal() @ np.square(whiten)  # what each variance was before it cancelled
    return meat if (sizes <= _MOST_CANCELLATION * meat.diagonal()).all() else None
