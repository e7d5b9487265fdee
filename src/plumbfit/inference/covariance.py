"""The covariances that may be asked for, and the record of one that was estimated."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias, get_args

import numpy as np

from plumbfit.arrays import Flags, Floats
from plumbfit.checks import check_count
from plumbfit.core.parallel.blas import serial_blas_for
from plumbfit.design.roles import Role
from plumbfit.errors import InputError
from plumbfit.inference.structure import Test

MOST_UNSEEN = 0.25
"""The share of a variance that residuals may fail to show. Then a 5% test rejects about 10%."""

_MOST_WAYS = 3


@dataclass(frozen=True, eq=False, init=False)
class Cluster:
    """Errors that allow any correlation among rows that share a cluster.

    Args:
        ids: A column's name, or one id a row.
        *more: The same for a second and a third way. Rows may then be correlated if they share a
            cluster in any of the ways.
        jackknife: Leave out each cluster in turn (CR3), which is safer when clusters are few or
            differ much in size.
    """

    ways: tuple[Role, ...]
    jackknife: bool

    def __init__(self, ids: Role, *more: Role, jackknife: bool = False) -> None:
        ways = (ids, *more)
        if len(ways) > _MOST_WAYS:
            raise InputError(f"Errors cluster in at most three ways, not {len(ways)}.")
        if jackknife not in (True, False):
            raise InputError(f"jackknife must be True or False, not {jackknife!r}.")
        for way in ways:
            if isinstance(way, list | tuple) and _are_names(way):
                listed = ", ".join(map(repr, way))
                raise InputError(f"Give each column as its own argument: Cluster({listed}).")
            if way is None or isinstance(way, int | float):
                raise InputError(f"A cluster is a column's name, or one id a row, not {way!r}.")
        vars(self).update(ways=ways, jackknife=bool(jackknife))

    def __str__(self) -> str:
        names = [way for way in self.ways if isinstance(way, str)]
        text = (
            f"clustered by {' and '.join(names)}" if len(names) == len(self.ways) else "clustered"
        )
        return f"jackknife, {text}" if self.jackknife else text


def _are_names(ids: list[object] | tuple[object, ...]) -> bool:
    """Whether a list is more likely columns than the ids of so few rows."""
    few_texts = 0 < len(ids) <= _MOST_WAYS and all(isinstance(value, str) for value in ids)
    return few_texts and len(set(ids)) == len(ids)


@dataclass(frozen=True)
class NeweyWest:
    """Errors that allow correlation over time, within each unit if there is a `panel`.

    Args:
        lags: How many steps of `order` apart two rows may be correlated, with Bartlett weights.
            Without an `order`, each row is one step.
    """

    lags: int

    def __post_init__(self) -> None:
        check_count("lags", self.lags, 0)

    def __str__(self) -> str:
        return f"Newey-West, {self.lags} lags"


@dataclass(frozen=True)
class DriscollKraay:
    """Errors that allow any correlation among the rows of one time, and of nearby times.

    Args:
        lags: How many steps of `order` apart two rows may be correlated, with Bartlett weights.
    """

    lags: int

    def __post_init__(self) -> None:
        check_count("lags", self.lags, 0)

    def __str__(self) -> str:
        return f"Driscoll-Kraay, {self.lags} lags"


Heteroskedastic: TypeAlias = Literal["HC0", "HC1", "HC2", "HC3"]
Robust: TypeAlias = Heteroskedastic | Cluster | NeweyWest | DriscollKraay
Cov: TypeAlias = Literal["classical"] | Robust
"""How standard errors are estimated."""

_NAMES: tuple[Cov, ...] = ("classical", *get_args(Heteroskedastic))
_BY_NAME = {str(name).lower(): name for name in _NAMES}


def checked(cov: object) -> Cov:
    if isinstance(cov, str) and cov.lower() in _BY_NAME:
        return _BY_NAME[cov.lower()]
    if isinstance(cov, Cluster | NeweyWest | DriscollKraay):
        return cov
    raise InputError(
        "cov must be 'classical', 'HC0', 'HC1', 'HC2', 'HC3', plumbfit.Cluster(column), "
        f"plumbfit.NeweyWest(lags) or plumbfit.DriscollKraay(lags), not {cov!r}."
    )


def cluster_ids(cov: Cov) -> tuple[Role, ...]:
    return cov.ways if isinstance(cov, Cluster) else ()


@dataclass(frozen=True)
class Covariance:
    """The covariance of the whitened coefficients, and how far it can be believed."""

    label: str = "classical"
    meat: Floats | None = None  # Σ of products of whitened scores; None: σ² times the identity
    df: int | None = None  # of t and F; None: the residual degrees of freedom
    withheld: str | None = None  # why no term has an error
    unsupported: Mapping[int, str] = field(default_factory=dict)  # by feature: why it has none
    notes: tuple[str, ...] = ()
    first_stage: tuple[Test, ...] = ()  # the instruments' strength, under this covariance
    known_root: Floats | None = None  # where rounding hides its least variances in the meat

    @property
    def is_robust(self) -> bool:
        return self.label != "classical"

    def supported_among(self, features: Flags) -> Flags:
        flags = features.copy()
        flags[list(self.unsupported)] = False
        return flags

    @cached_property
    def root(self) -> Floats | None:
        """B with BᵀB the meat."""
        if self.meat is None or self.known_root is not None:
            return self.known_root
        return root_of(self.meat)


def root_of(meat: Floats) -> Floats:
    """B with BᵀB the meat. Each entry keeps its digits beside its own row's and column's size."""
    with serial_blas_for(len(meat)):
        with suppress(np.linalg.LinAlgError):
            return np.asarray(np.linalg.cholesky(meat).T, float)
        sizes = np.sqrt(np.abs(meat.diagonal()))
        units = np.where(sizes > 0, sizes, 1.0)
        values, vectors = np.linalg.eigh(meat / units / units[:, None])
    return np.asarray((vectors * np.sqrt(np.maximum(values, 0))).T * sizes)


def exceeds(meat: Floats, floor: float) -> bool:
    """Whether its variance is above this in every direction. It is far quicker than eigenvalues."""
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(meat - floor * np.eye(len(meat)))
        return True
    return False


CLASSICAL = Covariance()
