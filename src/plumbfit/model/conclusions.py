"""Tests and comparisons that a model supports."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from numpy.typing import ArrayLike

from plumbfit.design.roles import Purpose, Role, Roles
from plumbfit.inference import hypotheses, noise
from plumbfit.inference import restrictions as restriction_reader
from plumbfit.model.holder import Holder
from plumbfit.text import figures

if TYPE_CHECKING:
    import polars as pl


class Conclusions(Holder):
    def test(
        self, restrictions: str | Sequence[str] | ArrayLike, values: ArrayLike | None = None
    ) -> hypotheses.FTest:
        """A joint Wald test, with the model's covariance.

        Args:
            restrictions: Equations such as "x1 = 0, x2 = x3"; a whole term such as "make", which
                gets the type II test; a list of those; or a matrix R, for R·coef = values.
            values: For a matrix, one a row. Zeros by default.
        """
        stated = restriction_reader.read(self._estimate.inputs, restrictions, values)
        return hypotheses.wald(self._estimate, stated)

    def estimate(self, quantities: str | Sequence[str], *, level: float = 0.95) -> "pl.DataFrame":
        """quantity, estimate, se, t, p, lower and upper, by the delta method where not linear.

        Args:
            quantities: Arithmetic on the terms' coefficients, such as "a - b", "exp(a) - 1" or
                "-x / (2 * I(x**2))". Give several in a list, or with commas between.
            level: The intervals' coverage.
        """
        asked = restriction_reader.read_quantities(self._estimate.inputs, quantities)
        columns = hypotheses.quantities(self._estimate, asked, level)
        return figures.whole_table({"quantity": [quantity.text for quantity in asked], **columns})

    def anova(self, type: Literal[1, 2, 3] = 1) -> "pl.DataFrame":
        """Sums of squares by term, with classical F tests.

        Args:
            type: What each term is added to. 1: those written before it. 2: all that do not
                contain it. 3: all the others, with sum contrasts, whatever the model's coding.
        """
        from plumbfit.inference.anova import by_term

        return figures.whole_table(by_term(self._estimate, type))

    def vif(self) -> "pl.DataFrame":
        """The variance inflation factor of each term but the intercept."""
        return figures.whole_table(hypotheses.variance_inflation(self._estimate))

    def variance_test(
        self, data: object, y: ArrayLike | None = None, weights: Role | None = None
    ) -> noise.VarianceTest:
        """The Breusch-Pagan test for uneven variance, on `data`, `y` and `weights`."""
        self._estimate.require("The variance test")
        rows = self._estimate.inputs.rows(data, y, Purpose.FITTED, Roles(weights))
        return noise.variance_test(rows, self._estimate.line, self._estimate.sigma)
