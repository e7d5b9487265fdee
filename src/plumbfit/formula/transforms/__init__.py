"""The functions that a formula may call. Each file here is one family of them."""

from collections.abc import Callable, Mapping

from plumbfit.formula.transform import Call, Transform
from plumbfit.formula.transforms import arithmetic, categories, polynomials

FUNCTIONS: Mapping[str, Callable[[Call], Transform]] = {
    **arithmetic.FUNCTIONS,
    **categories.FUNCTIONS,
    **polynomials.FUNCTIONS,
}
