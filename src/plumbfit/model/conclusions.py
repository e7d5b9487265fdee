"""Tests and comparisons that a model supports."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Literal, TypeAlias

from numpy.typing import ArrayLike

from plumbfit.design.roles import Purpose, Role, Roles
from plumbfit.errors import warn
from plumbfit.inference.conclusions import hypotheses
from plumbfit.inference.conclusions import restrictions as restriction_reader
from plumbfit.inference.predicting import noise
from plumbfit.inference.predicting.prediction import Scale, original_of
from plumbfit.model.holder import Holder
from plumbfit.text import figures

if TYPE_CHECKING:
    import polars as pl

    from plumbfit.inference.conclusions.autocorrelation import SerialTest
    from plumbfit.inference.margins.multiplicity import Adjustment

At: TypeAlias = ArrayLike | Sequence[object] | Mapping[str, object] | None
Names: TypeAlias = str | Sequence[str] | None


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
        test = hypotheses.wald(self._estimate, stated)
        if cause := hypotheses.p_withheld(self._estimate, test.df):
            warn(f"This test has no p-value, as {cause}. Test fewer terms at once.")
        return test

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

    def means(
        self,
        column: str,
        data: object,
        at: At = None,
        by: Names = None,
        balanced: bool = False,
        *,
        scale: Scale = "target",
        weights: Role | None = None,
        level: float = 0.95,
    ) -> "pl.DataFrame":
        """The mean prediction with a column set to each value, and the statistics of `estimate`.

        Args:
            column: One of the data's, or a factor that moves in steps, such as "month(date)".
            data: The rows to average over.
            at: The column's values; by default, its levels, or a few numbers that span it. A dict
                gives values for any columns, and all their combinations are taken.
            by: A column, or several, within each value of which to average.
            balanced: Weigh the other categories' levels alike, with numbers at their means.
            scale: As in `predict`.
            weights: A column or one value a row, to weigh the average. By default rows count alike.
            level: The intervals' coverage.
        """
        from plumbfit.inference.margins.tables import Averaging, means_table, require_means

        require_means(self._estimate, balanced)
        original = original_of(self._estimate, scale)
        found = Averaging.of(self._estimate, data, by, weights, balanced).means(
            column, at, original
        )
        return figures.whole_table(means_table(self._estimate, found, level, original))

    def contrasts(
        self,
        column: str,
        data: object,
        against: object = None,
        by: Names = None,
        balanced: bool = False,
        adjust: "Adjustment" = "tukey",
        *,
        at: At = None,
        weights: Role | None = None,
        level: float = 0.95,
    ) -> "pl.DataFrame":
        """Differences between `means`: each `level` less the one that it is `against`.

        Args:
            column: As in `means`, and so are `data`, `at`, `by`, `balanced` and `weights`.
            against: One value to compare the others with; by default, all pairs are taken.
            adjust: How p and the intervals allow for the many comparisons in each group: "tukey",
                "bonferroni", "holm" or "none".
            level: The intervals' coverage.
        """
        from plumbfit.inference.margins.tables import Averaging, contrasts_table

        found = Averaging.of(self._estimate, data, by, weights, balanced).means(column, at)
        return figures.whole_table(contrasts_table(self._estimate, found, against, adjust, level))

    def effects(
        self,
        data: object,
        columns: Names = None,
        *,
        by: Names = None,
        weights: Role | None = None,
        level: float = 0.95,
    ) -> "pl.DataFrame":
        """Average marginal effects: a number's mean slope, and each level less the baseline.

        Args:
            data: As in `means`, and so are `by` and `weights`.
            columns: One of the data's, or several; by default, all that the model uses.
            level: The intervals' coverage.
        """
        from plumbfit.inference.margins.tables import Averaging

        found = Averaging.of(self._estimate, data, by, weights).effects(columns, level)
        return figures.whole_table(found, texts=("column", "level"))

    def serial_test(
        self,
        data: object,
        y: ArrayLike | None = None,
        weights: Role | None = None,
        *,
        lags: int = 1,
        order: Role | None = None,
        panel: Role | None = None,
    ) -> "SerialTest":
        """The Durbin-Watson statistic and the Breusch-Godfrey test.

        Args:
            data: The rows that were fitted.
            y: Their target, for a model fitted on arrays.
            weights: Their weights, unless the model knows the column.
            lags: How many steps back the correlation may reach.
            order: Each row's time; by default, the model's, or else the rows as they come.
            panel: Each row's unit; by default, the model's.
        """
        from plumbfit.design.encoder import FormulaRows
        from plumbfit.inference.conclusions.autocorrelation import serial_test

        if isinstance(y, Integral):  # no target is one number, so this is serial_test(data, lags)
            y, lags = None, int(y)
        roles = self._estimate.timing.recalled(Roles(weights, order=order, panel=panel), True)
        rows = self._estimate.inputs.rows(data, y, Purpose.FITTED, roles)
        if roles.order is None and isinstance(rows, FormulaRows):
            rows.batches.require_fixed_order("Without order=, the serial test")
        return serial_test(self._estimate, rows, lags)

    def anova(self, type: Literal[1, 2, 3] = 1) -> "pl.DataFrame":
        """Sums of squares by term, with classical F tests.

        Args:
            type: What each term is added to. 1: those written before it. 2: all that do not
                contain it. 3: all the others, with sum contrasts, whatever the model's coding.
        """
        from plumbfit.inference.conclusions.anova import by_term

        return figures.whole_table(by_term(self._estimate, type))

    def vif(self) -> "pl.DataFrame":
        """The variance inflation factor of each term but the intercept."""
        return figures.whole_table(hypotheses.variance_inflation(self._estimate))

    def variance_test(
        self, data: object, y: ArrayLike | None = None, weights: Role | None = None
    ) -> noise.VarianceTest:
        """The Breusch-Pagan test for uneven variance.

        Args:
            data: The rows that were fitted.
            y: Their target, for a model fitted on arrays.
            weights: Their weights, unless the model knows the column.
        """
        self._estimate.require("The variance test")
        self._estimate.refuse_instruments("The variance test", 'Use cov="HC1", which needs no test')
        rows = self._estimate.inputs.rows(data, y, Purpose.FITTED, Roles(weights))
        return noise.variance_test(rows, self._estimate.line, self._estimate.sigma)
