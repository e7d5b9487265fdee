"""The library's choices, which Typer sees as plain values.

The library checks them, and to import them would slow --help.
"""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from plumbfit.design.roles import Unseen as Unseen
    from plumbfit.fitting.selection import Criterion as Criterion
    from plumbfit.fitting.selection import Method as Method
    from plumbfit.inference.margins.multiplicity import Adjustment as Adjustment
    from plumbfit.inference.predicting.prediction import IntervalKind as IntervalKind
    from plumbfit.inference.predicting.prediction import NoiseChoice as NoiseChoice
    from plumbfit.inference.predicting.prediction import Scale as Scale
    from plumbfit.sources.options import Mark as Mark

    Penalty = Literal["l1", "l2"]
    AnovaType = Literal[1, 2, 3]
else:
    Adjustment = Criterion = IntervalKind = Mark = Method = NoiseChoice = str
    Penalty = Scale = Unseen = str
    AnovaType = int
