"""Tests and comparisons that a model supports."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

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

    def anova(self) -> "pl.DataFrame":
        """Sequential sums of squares by term, with classical F tests, as R's anova."""
        return figures.frame(hypotheses.anova(self._estimate))

    def vif(self) -> "pl.DataFrame":
        """The variance inflation factor of each term but the intercept."""
        return figures.frame(hypotheses.variance_inflation(self._estimate))

    def variance_test(
        self, data: object, y: ArrayLike | None = None, weights: Role | None = None
    ) -> noise.VarianceTest:
        """The Breusch-Pagan test for uneven variance, on `data`, `y` and `weights`."""
        self._estimate.require("The variance test")
        rows = self._estimate.inputs.rows(data, y, Purpose.FITTED, Roles(weights))
        return noise.variance_test(rows, self._estimate.line, self._estimate.sigma)
