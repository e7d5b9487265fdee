"""The best subset of terms of each size: by branch and bound, or a step at a time.

The searches work on a triangular root of the moments, as a QR factorisation would give it, so they
never square the condition number. AIC and BIC both rank subsets by rss·growth^rank, their score.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from plumbfit.arrays import Flags, Floats, Integers
from plumbfit.core.factor import Factorisation
from plumbfit.errors import InputError

_LAST_RESORT = 10  # times the branches that were allowed, in the search for the winner alone
_ROUNDING = 1e-11  # what a dependent column may have left of its length, after many rotations
_PERFECT = 1e-27  # a share of the target's sum of squares that is only rounding


class Subset(NamedTuple):
    terms: frozenset[int]
    rank: int  # of its columns, without the intercept
    unexplained: float  # rss, as a share of that with no terms
    score: float


@dataclass(frozen=True)
class Candidates:
    root: Floats  # its columns have length one or zero, and the target is the last
    columns: Sequence[Integers]  # of each term
    parts: Sequence[frozenset[int]]  # for each term, all the others that it needs
    tolerances: Floats  # for each column, the remainder at which it is dependent
    growth: float

    @classmethod
    def of(
        cls, factor: Factorisation, owners: Integers, parts: Sequence[frozenset[int]], growth: float
    ) -> Self:
        """`owners` has the term of each feature but the ones."""
        root = factor.root()
        lengths = np.linalg.norm(root, axis=0)
        lengths[lengths == 0] = 1.0
        tolerances = _ROUNDING + (factor.moments.tolerances * factor.lengths)[1:] / lengths
        columns = [np.flatnonzero(owners == term) for term in range(len(parts))]
        if factor.full_rank:  # then so is every subset
            return cls(root / lengths, columns, parts, 0 * tolerances, growth)
        whole = cls(root / lengths, columns, parts, tolerances, growth)
        for term, own in enumerate(columns):  # an empty cell has a column that never adds anything
            chosen = whole.columns_of([*parts[term], term])
            columns[term] = np.intersect1d(own, chosen[whole.triangle(whole.root, chosen)[1]])
        return whole

    @cached_property
    def widths(self) -> Integers:
        return np.array([len(own) for own in self.columns])

    @cached_property
    def is_nested(self) -> bool:
        return any(self.parts)

    def columns_of(self, terms: Iterable[int]) -> Integers:
        return np.concatenate([np.empty(0, int), *(self.columns[term] for term in terms)])

    def triangle(self, matrix: Floats, columns: Integers) -> tuple[Floats, Flags]:
        """R for these columns in this order and the target, and which columns are independent.

        A dependent column takes no row of R. The last row has only the target's remainder.
        """
        size = len(columns)
        upper = np.zeros((max(len(matrix), size + 1), size + 1), order="F")
        upper[: len(matrix), :-1], upper[: len(matrix), -1] = matrix[:, columns], matrix[:, -1]
        independent, limits, row, start = np.ones(size, bool), self.tolerances[columns], 0, 0
        while True:
            rest = upper[row:, start:] = np.triu(lapack.dgeqrf(upper[row:, start:])[0])
            weak = np.flatnonzero(np.abs(rest.diagonal()[:-1]) <= limits[start:])
            if not weak.size:
                return upper[: row + size - start + 1], independent
            row, start = row + weak[0], start + weak[0] + 1
            upper[row:, start - 1], independent[start - 1] = 0.0, False

    def subset(self, terms: Iterable[int], rank: int, unexplained: float) -> Subset:
        unexplained = float(unexplained) if unexplained > _PERFECT else 0.0
        return Subset(frozenset(terms), int(rank), unexplained, unexplained * self.growth**rank)

    def fitted(self, terms: Iterable[int]) -> Subset:
        upper, _ = self.triangle(self.root, self.columns_of(terms))
        return self.subset(terms, len(upper) - 1, upper[-1, -1] ** 2)

    def bases(self, matrix: Floats, terms: Iterable[int]) -> dict[int, Floats]:
        """For each term, orthonormal columns that span its own columns of the matrix."""
        bases, lengths = {}, np.linalg.norm(matrix, axis=0)
        for term in terms:
            own = self.columns[term]
            if len(own) > 1:
                independent = own[self.triangle(matrix, own)[1]]
                bases[term] = np.linalg.qr(matrix[:, independent])[0]
            else:
                own = own[lengths[own] > self.tolerances[own]]
                bases[term] = matrix[:, own] / lengths[own]
        return bases


def forward(candidates: Candidates) -> list[Subset]:
    """From no terms, each step adds the one that gives the best score."""
    matrix, last, path = candidates.root.copy(), candidates.fitted(()), []
    left = list(range(len(candidates.parts)))
    while left:
        bases = candidates.bases(matrix, (t for t in left if candidates.parts[t] <= last.terms))
        target, scores = matrix[:, -1], {}
        for term, basis in bases.items():
            rest = target - basis @ (target @ basis)
            scores[term] = rest @ rest * candidates.growth ** basis.shape[1]
        left.remove(term := min(scores, key=scores.__getitem__))
        _project_out(matrix, bases[term])
        rank = last.rank + bases[term].shape[1]
        path.append(last := candidates.subset(last.terms | {term}, rank, float(target @ target)))
    return path


def backward(candidates: Candidates) -> list[Subset]:
    """From all the terms, each step takes out the one that leaves the best score."""
    path = [candidates.fitted(range(len(candidates.parts)))]

    def removable() -> list[int]:
        """The latest first, so that of two terms that are the same, the one written first stays."""
        terms = path[-1].terms
        return sorted(terms.difference(*(candidates.parts[term] for term in terms)), reverse=True)

    while path[-1].terms and path[-1].rank < len(candidates.columns_of(path[-1].terms)):
        path.append(winner([candidates.fitted(path[-1].terms - {term}) for term in removable()]))
    # To take out a term is to add it in the dual problem, whose columns are the rows of R⁻¹.
    columns = candidates.columns_of(path[-1].terms)
    upper, _ = candidates.triangle(candidates.root, columns)
    dual = np.zeros((len(columns), candidates.root.shape[1]))
    dual[:, columns], dual[:, -1] = np.linalg.inv(upper[:-1, :-1]).T, upper[:-1, -1]
    while (last := path[-1]).terms:
        bases, steps = {t: np.linalg.qr(dual[:, candidates.columns[t]])[0] for t in removable()}, []
        for term, basis in bases.items():
            unexplained = last.unexplained + np.square(dual[:, -1] @ basis).sum()
            rank = last.rank - basis.shape[1]
            steps.append(candidates.subset(last.terms - {term}, rank, unexplained))
        path.append(winner(steps))
        (term,) = last.terms - path[-1].terms
        _project_out(dual, bases[term])
    return path[-2::-1]


def _project_out(matrix: Floats, basis: Floats) -> None:
    for _ in range(2):  # the second time takes out what rounding left
        matrix -= basis @ (basis.T @ matrix)


def winner(subsets: Sequence[Subset]) -> Subset:
    """The first of those whose scores are the least, or within rounding of it."""
    least = math.sqrt(min(subset.score for subset in subsets))
    return next(subset for subset in subsets if math.sqrt(subset.score) <= least + 1e-14)


def best(candidates: Candidates, max_branches: int) -> tuple[list[Subset], set[int]]:
    """The subset of each size that an exhaustive search would find, and the sizes in doubt.

    Past `max_branches`, only branches that could hold the best subset of all are searched.
    """
    search = _Search(candidates, max_branches)
    search.branch(candidates.root, [], 0, list(range(len(candidates.parts))))
    return search.found, search.unproven


class _Search:
    """Gatu and Kontoghiorghes' dropping of columns, with the strongest terms first at each branch.

    A branch has the subsets of its `free` terms, each joined to its `fixed` ones. One triangle
    scores those that are a leading run of the free terms. Any other subset lacks some first term,
    and belongs to the branch that fixes the terms before that one.
    """

    def __init__(self, candidates: Candidates, max_branches: int) -> None:
        self.candidates, self.max_branches, self.branches = candidates, max_branches, 0
        self.found = list(map(winner, zip(forward(candidates), backward(candidates), strict=True)))
        self.unproven: set[int] = set()
        self.scores = np.array([subset.score for subset in self.found])

    def branch(self, matrix: Floats, fixed: list[int], rank: int, free: list[int]) -> None:
        """`matrix` has what the fixed terms, of this rank, leave of the free ones."""
        self._count_branch()
        candidates, size = self.candidates, len(fixed)
        free, losses = self._by_strength(matrix, free)
        columns, widths = candidates.columns_of(free), candidates.widths[free]
        upper, independent = candidates.triangle(matrix, columns)
        ranks = np.append(0, independent.cumsum())[np.append(0, widths.cumsum())]
        unexplained = np.square(upper[::-1, -1]).cumsum()[::-1][ranks]
        scores = (unexplained * candidates.growth ** (rank + ranks))[1:]
        for k in np.flatnonzero(scores < self.scores[size : size + len(free)]).tolist():
            subset = candidates.subset(
                fixed + free[: k + 1], rank + ranks[k + 1], unexplained[k + 1]
            )
            self.found[size + k], self.scores[size + k] = subset, subset.score
        if len(free) == 1:
            return
        # bounds[j, k] is the least score of a subset of k + 1 free terms that lacks term j first.
        least_ranks = np.sort(widths).cumsum()[:-1] - (len(columns) - ranks[-1])
        bounds = unexplained[-1] + losses[:-1, -2::-1]
        bounds *= candidates.growth ** (rank + np.maximum(least_ranks, 0))
        bounds[np.tri(len(bounds), k=-1, dtype=bool)] = np.inf
        to_beat = self.scores[size : size + len(bounds)]  # a view, which sees each improvement
        spread = np.zeros((len(upper), matrix.shape[1]))
        spread[:, columns], spread[:, -1] = upper[:, :-1], upper[:, -1]
        for j in np.flatnonzero((bounds < to_beat).any(axis=1))[::-1].tolist():
            rest = [term for term in free[j + 1 :] if free[j] not in candidates.parts[term]]
            if not (rest and (hopeful := bounds[j] < to_beat).any()):
                continue
            if self.branches >= self.max_branches and bounds[j].min() >= self.scores.min():
                self.unproven.update((size + 1 + np.flatnonzero(hopeful)).tolist())
            else:
                self.branch(spread[ranks[j] :], fixed + free[:j], rank + ranks[j], rest)

    def _by_strength(self, matrix: Floats, free: list[int]) -> tuple[list[int], Floats]:
        """The terms in order, with their `_least_losses`."""
        candidates = self.candidates
        upper, independent = candidates.triangle(matrix, candidates.columns_of(free))
        owners = np.arange(len(free)).repeat(candidates.widths[free])[independent]
        losses = _least_losses(upper[:-1, np.append(independent, True)], owners, len(free))
        order = np.argsort(-losses[:, 0], kind="stable").tolist()
        if candidates.is_nested:  # a term's parts go just before it, unless they are there already
            places = {term: place for place, term in enumerate(free)}
            runs = ([*sorted(candidates.parts[free[k]]), free[k]] for k in order)
            order = list(dict.fromkeys(places[t] for run in runs for t in run if t in places))
        if not independent.all():  # a dependent column may stand in for any other
            losses[:] = 0.0
        return [free[k] for k in order], losses[order]

    def _count_branch(self) -> None:
        self.branches += 1
        if self.branches > _LAST_RESORT * self.max_branches:
            raise InputError(
                f"So many subsets fit about equally well that the search passed its limit of "
                f"{self.branches - 1:,} branches. Raise max_branches (--max-branches), or search "
                "forward or backward."
            )


def _least_losses(upper: Floats, owners: Integers, terms: int) -> Floats:
    """[j, d] is at most what the rss grows by when term j goes, with any d others.

    The loss from some columns is tᵀC⁻¹t, where C has their coefficients' correlations, and t² is
    each one's loss alone. For any a, that is at least 2a·tᵀt − a²·tᵀCt. Each term has a share
    in this, which is least when the term goes with those that help it most.
    """
    if not owners.size:
        return np.zeros((terms, terms))
    inverse = lapack.dtrtri(upper[:, :-1])[0]
    inverse /= np.sqrt(np.square(inverse).sum(axis=1))[:, None]
    t = inverse @ upper[:, -1]
    by_term = (owners == np.arange(terms)[:, None]) * t
    pulls = by_term @ inverse
    own, helps = by_term @ t, pulls @ pulls.T
    weakest = own.argsort()
    together = helps[weakest][:, weakest].cumsum(axis=0).cumsum(axis=1).diagonal()
    a = own[weakest].cumsum() / np.maximum(together, 1e-300)  # the best for the weakest terms
    np.fill_diagonal(helps, np.inf)
    helps = np.sort(helps)[:, ::-1]
    helps[:, 0] = np.square(pulls).sum(axis=1)
    shares = 2 * a * own[:, None] - a * a * helps.cumsum(axis=1)
    least = np.sort(shares, axis=0)
    losses = least.cumsum(axis=0).diagonal() + np.maximum(shares - least.diagonal(), 0)
    return np.asarray(np.maximum(losses, (by_term * t).max(axis=1, keepdims=True)))
