"""Where a model's rows came from: enough to notice a repeat, and to judge what a file reveals."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np

from plumbfit.core.data.rows import RowSource
from plumbfit.core.disclosure.outline import outline
from plumbfit.core.moments import Moments
from plumbfit.design.inputs import Inputs
from plumbfit.errors import warn

MOST_FINGERPRINTS = 1000
_GRID = 2.0**28  # far coarser than the rounding of any route to the moments


class Origin(NamedTuple):
    """A fit, or a file, that no other model went into."""

    inputs: Inputs
    moments: Moments
    sample: RowSource | None
    cleared: bool


Held: TypeAlias = tuple[Inputs, Moments]
"""What a file holds of a model's rows."""


@dataclass(slots=True)
class Saves:
    """The one thing that changes after a fit: whether a file has its moments."""

    inherited: tuple[Held, ...] = ()  # by the latest files of the models that went into it
    own: Held | None = None

    @property
    def latest(self) -> tuple[Held, ...]:
        return (self.own,) if self.own else self.inherited


@dataclass(frozen=True, slots=True)
class Provenance:
    sample: RowSource | None = None  # some rows of a fresh fit, or of the latest update
    cleared: bool = False  # it is as a file had it, and that file was found to reveal no row
    consent: bool = False  # it comes only from files that were saved with moments=True
    loaded: bool = False  # it is as a file had it
    origin: Origin | None = None  # after an update or a merge: the one with the most rows
    fingerprints: Mapping[str, int] = field(default_factory=dict)  # with each one's rows
    saves: Saves = field(default_factory=Saves)
    parents: tuple[Saves, ...] = ()  # of the models that were updated or merged to make it

    @property
    def earlier_files(self) -> tuple[Held, ...]:
        """Those that hold some of its rows, none twice."""
        return tuple(held for parent in self.parents for held in parent.latest)

    def without_rows(self) -> "Provenance":
        return replace(self, sample=None, origin=self.origin and self.origin._replace(sample=None))

    def completed(self, inputs: Inputs, moments: Moments) -> "Provenance":
        """With the origin and the fingerprint that a fit does not spend time on until needed."""
        if self.origin:
            return self
        origin = Origin(inputs, moments, self.sample, self.cleared)
        known = self.fingerprints or fingerprint(inputs, moments)
        return replace(self, origin=origin, fingerprints=known)

    def updated(self, added: Mapping[str, int], *others: Saves) -> "Provenance":
        if repeated := sum(rows for key, rows in added.items() if key in self.fingerprints):
            rows = "this row" if repeated == 1 else f"these {repeated:,} rows"
            warn(
                f"The model has seen {rows} before, so they now count twice, and its errors are "
                "too small. If that is a mistake, go back to the earlier model."
            )
        known = {**self.fingerprints, **added}
        for key in list(islice(known, 1, max(len(known) - MOST_FINGERPRINTS, 0) + 1)):
            del known[key]  # the oldest, but for the first fit's
        parents = self.saves, *others
        saves = Saves(tuple(held for parent in parents for held in parent.latest))
        return Provenance(
            consent=self.consent,
            origin=self.origin,
            fingerprints=known,
            saves=saves,
            parents=parents,
        )

    def merged(self, other: "Provenance") -> "Provenance":
        assert self.origin
        assert other.origin
        return replace(
            self.updated(other.fingerprints, other.saves),
            consent=self.consent and other.consent,
            origin=max(self.origin, other.origin, key=lambda origin: origin.moments.n),
        )


def fingerprint(inputs: Inputs, moments: Moments, earlier: Held | None = None) -> dict[str, int]:
    """A hash of a model's rows, or of those that an earlier one lacked, with their number.

    The same rows give the same hash in any order and from any source.
    """
    labels, total = inputs.all_columns(moments)
    part = total
    if earlier:
        old_labels, old = earlier[0].all_columns(earlier[1])
        if labels != old_labels:
            positions = {label: position for position, label in enumerate(labels)}
            old = old.arranged(np.array([positions[label] for label in old_labels]), total.size)
        part = total - old
    if not part.n:
        return {}
    figures = np.rint(outline(part, labels.index(None), total) * _GRID).astype("<i8")
    digest = hashlib.blake2b(np.sort(figures).tobytes(), digest_size=8)
    return {digest.hexdigest(): part.n}
