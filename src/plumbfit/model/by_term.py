"""An array whose entries can also be asked for by a term's name."""

from typing import Any, SupportsIndex

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.design.inputs import Inputs
from plumbfit.errors import InputError


class UnknownTermError(InputError, KeyError, IndexError):
    """As a dict would raise, and as an array would."""

    __str__ = InputError.__str__  # KeyError's would quote the message


class ByTerm(np.ndarray[Any, np.dtype[np.float64]]):
    """A NumPy array that takes names too: `se["age"]`, `coef[["a", "b"]]`, `covariance["a", "b"]`.

    Whatever is made from it has no names, as its entries may have moved.
    """

    inputs: Inputs | None = None
    axes = 0  # how many, from the first, have an entry a term

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        named = tuple(map(self._position, parts[: self.axes]))
        return np.asarray(self)[(*named, *parts[self.axes :])]

    def _position(self, key: Any) -> Any:
        if isinstance(key, list):
            return list(map(self._position, key))
        if not (isinstance(key, str) and self.inputs):
            return key
        if key not in (terms := self.inputs.terms):
            from plumbfit.sources.names import listing, suggestion

            raise UnknownTermError(
                f"There is no term {key!r}.{suggestion(key, terms)} The terms are {listing(terms)}."
            )
        return terms.index(key)

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False, /) -> Any:
        return np.asarray(array)[()] if scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        plain: Floats = np.asarray(self)
        return repr(plain)
