"""How well a model predicted the rows that were then added to it."""

import math

from plumbfit.inference.estimate import Estimate
from plumbfit.inference.solving import forecast_scores


def forecast_note(earlier: Estimate, updated: Estimate) -> str:
    added = updated.n - earlier.n
    rows = "the new row" if added == 1 else f"the {added:,} new rows"
    if not added:
        return "There were no new rows to add."
    if not (scores := forecast_scores(earlier, updated)):
        return (
            f"The old model cannot be scored on {rows}, as some have a level, or a combination of "
            "values, that it had not seen."
        )
    mse, r2 = scores
    new, own = f"RMSE {math.sqrt(mse):.6g}", f"RMSE {math.sqrt(earlier.sums.mse):.6g}"
    if not math.isnan(r2):
        new, own = f"{new} and R² {r2:.4f}", f"{own} and R² {earlier.sums.r2:.4f}"
    return f"The old model predicted {rows} with {new}. On its own rows it had {own}."
