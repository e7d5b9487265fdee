"""Several estimates as one grid of text, which each format then draws."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from plumbfit.errors import InputError
from plumbfit.inference.estimate import Estimate
from plumbfit.output import printable
from plumbfit.phrases import some_of
from plumbfit.sources.names import suggestion
from plumbfit.text.display import number_text

STATISTICS = {
    "se_type": "Standard errors",
    "N": "Observations",
    "r2": "R²",
    "r2_within": "Within R²",
    "fstat_1st": "First-stage F",
}
"""The rows below the terms, by maketables' names for them."""


class Grid(NamedTuple):
    """The first cell of each row is its name. No text has a line break or a control character."""

    head: list[list[str]]
    terms: list[list[str]]
    foot: list[list[str]]
    notes: list[str]


def statistics_of(estimate: Estimate) -> dict[str, str | int | float]:
    """Those of `STATISTICS` that it has."""
    errors = "withheld" if estimate.errors_withheld else estimate.covariance.label
    own: dict[str, str | int | float] = {"se_type": errors, "N": estimate.n, "r2": estimate.sums.r2}
    if estimate.structure and estimate.effects:
        own["r2_within"] = estimate.structure.r2_within
    if tests := estimate.first_stage:
        own["fstat_1st"] = float(np.min([test.statistic for test in tests]))
    return own


def effects_of(estimate: Estimate) -> list[str]:
    """The names of those that it absorbs."""
    return list(estimate.effects.names) if estimate.effects else []


@dataclass(frozen=True)
class Layout:
    keep: Sequence[str] | None
    drop: Sequence[str]
    labels: Mapping[str, str]
    stars: Sequence[float]  # the p-values below which a term gets one more, descending
    digits: int

    def grid(self, estimates: Mapping[str, Estimate]) -> Grid:
        """`estimates` are by their headings."""
        models = list(estimates.values())
        head = [["", *estimates], ["", *(self._label(m.inputs.target, models) for m in models)]]
        sections = head, self._terms(models), self._foot(models)
        head, terms, foot = ([list(map(printable, row)) for row in rows] for rows in sections)
        return Grid(head, terms, foot, self._notes(estimates))

    def _terms(self, models: list[Estimate]) -> list[list[str]]:
        columns, rows = [self._cells(model) for model in models], []
        for term in self._shown(models):
            coef, errors = zip(*(column.get(term, ("", "")) for column in columns), strict=True)
            rows.append([self._label(term, models), *coef])
            rows += [["", *errors]] if any(errors) else []
        return rows

    def _foot(self, models: list[Estimate]) -> list[list[str]]:
        absorbed, figures, rows = (
            list(map(effects_of, models)),
            list(map(statistics_of, models)),
            [],
        )
        for name in dict.fromkeys(chain(*absorbed)):
            marks = ("yes" if name in own else "no" for own in absorbed)
            rows.append([f"{self._label(name, models)} effects", *marks])
        for key, name in STATISTICS.items():
            if any(key in own for own in figures):
                rows.append([name, *(self._statistic(own.get(key, "")) for own in figures)])
        return rows

    def _shown(self, models: list[Estimate]) -> list[str]:
        owners = {
            term: owner
            for model in models
            for term, owner in zip(model.inputs.terms, model.inputs.owners, strict=True)
        }
        kept = owners if self.keep is None else _matching("keep", self.keep, owners)
        dropped = set(_matching("drop", self.drop, owners))
        return [term for term in kept if term not in dropped]

    def _label(self, name: str, models: list[Estimate]) -> str:
        """A factor's label also serves for its levels and its interactions."""
        if name in self.labels or not self.labels:
            return self.labels.get(name, name)
        factors = {f for model in models for term in model.inputs.factors.values() for f in term}
        factors |= {f for model in models for name in effects_of(model) for f in name.split(":")}
        known = "|".join(map(re.escape, sorted(factors & {*self.labels}, key=len, reverse=True)))
        pattern = rf"\[[^]]*\]|(?:^|(?<=:))({known})(?=$|[:[])"
        return re.sub(pattern, lambda m: self.labels[m[1]] if m[1] else m[0], name)

    def _cells(self, estimate: Estimate) -> dict[str, tuple[str, str]]:
        """For each term, its coefficient and its error."""
        unknown = np.full(len(estimate.coef), np.nan)
        se, p = (unknown, unknown) if estimate.errors_withheld else (estimate.se, estimate.p)
        return {
            term: (
                self._number(coef) + "*" * sum(chance < level for level in self.stars),
                "" if math.isnan(error) else f"({self._number(error)})",
            )
            for term, coef, error, chance in zip(
                estimate.inputs.terms, estimate.coef, se, p.tolist(), strict=True
            )
        }

    def _number(self, value: float) -> str:
        """With more places for a small number, so that two of its digits show."""
        if not (value and math.isfinite(value)):
            return number_text(value, "zg")
        if not 1e-4 <= abs(value) < 1e12:
            return f"{value:.{max(self.digits - 1, 1)}e}"
        return f"{value:.{max(self.digits, 1 - math.floor(math.log10(abs(value))))}f}"

    def _statistic(self, value: str | int | float) -> str:
        if isinstance(value, float):
            return number_text(value, f"z.{max(self.digits, 2)}f")
        return value if isinstance(value, str) else f"{value:,}"

    def _notes(self, estimates: Mapping[str, Estimate]) -> list[str]:
        headings: dict[str, list[str]] = {}
        for heading, estimate in estimates.items():
            for note in _caveats(estimate):
                headings.setdefault(note, []).append(heading)
        notes = [f"{', '.join(names)}: {note}" for note, names in headings.items()]
        if not all(estimate.errors_withheld for estimate in estimates.values()):
            key = ", ".join(f"{'*' * k} p < {p:g}" for k, p in enumerate(self.stars, 1))
            notes.insert(0, f"Standard errors are in parentheses. {key}".rstrip())
        return list(map(printable, notes))


def _caveats(estimate: Estimate) -> list[str]:
    """What explains a gap in the table, or makes a figure unlike its neighbours."""
    notes = []
    if len(estimate.sums.aliased):
        notes.append("NaN marks a term that others determine.")
    if not estimate.is_centred:
        notes.append("R² is uncentred, as there is no intercept.")
    if estimate.inputs.weighted:
        notes.append("The rows are weighted.")
    if found := estimate.instruments:
        notes.append(f"Instruments for {some_of(found.endogenous)}: {some_of(found.names)}.")
        notes += ["The first-stage F is the least of theirs."] if found.endogenous[1:] else []
    if reason := estimate.errors_withheld:
        return [*notes, f"Standard errors are withheld, as {reason}."]
    return notes + estimate.covariance_notes() + estimate.instrument_notes()


def _matching(option: str, names: Sequence[str], owners: Mapping[str, str]) -> list[str]:
    """Each name is a term, a formula's term with all its columns, or else a regular expression."""
    found = []
    for name in names:
        matches = [term for term, owner in owners.items() if name in (term, owner)]
        if not (matches := matches or _searched(name, list(owners))):
            raise InputError(
                f"{option} has {name!r}, which is no term of these models."
                + suggestion(name, list(dict.fromkeys([*owners.values(), *owners])))
            )
        found += matches
    return list(dict.fromkeys(found))


def _searched(pattern: str, terms: list[str]) -> list[str]:
    try:
        return list(filter(re.compile(pattern).search, terms))
    except re.error:
        return []
