"""Testing nested models against each other."""

from typing import TYPE_CHECKING

from plumbfit.errors import InputError
from plumbfit.inference.conclusions.anova import between
from plumbfit.model import Model, estimate_of
from plumbfit.text.figures import whole_table

if TYPE_CHECKING:
    import polars as pl


def anova(small: Model, large: Model, *larger: Model) -> "pl.DataFrame":
    """Classical F tests of nested models, each against the one before it, as R's anova.

    The table has model, df_resid and rss, and then df, sum_sq, f and p for each step.

    Args:
        small: A model.
        large: One on the same rows that can give every fit of the first.
        *larger: Any more, each around the one before.
    """
    for model in (models := (small, large, *larger)):
        if not isinstance(model, Model):
            raise InputError(f"anova compares fitted models, not a {type(model).__name__}.")
    return whole_table(between(list(map(estimate_of, models))))
