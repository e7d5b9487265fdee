"""Names for what scikit-learn's parameters take. The library itself is untyped."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

FromSklearn: TypeAlias = Any
"""One of its own objects, such as tags or a router, or metadata that it routes."""


class Splitter(Protocol):
    @property
    def split(self) -> Callable[..., Iterable[tuple[ArrayLike, ArrayLike]]]: ...


Folds: TypeAlias = int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]] | None
Scoring: TypeAlias = str | Callable[..., float] | None
Seed: TypeAlias = int | np.random.RandomState | None
Selection: TypeAlias = Literal["cyclic", "random"]
Precompute: TypeAlias = Literal["auto"] | bool | ArrayLike
RidgeSolver: TypeAlias = Literal[
    "auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"
]
