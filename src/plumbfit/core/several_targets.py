"""One factorisation for several targets."""

from plumbfit.arrays import Floats
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import Moments
from plumbfit.core.objectives.objective import with_ridge
from plumbfit.core.shortest import shortest_coefs
from plumbfit.core.weights import require_sound_weights


class SeveralTargets:
    """Ridge, or least squares, for each of the last `targets` columns of the moments."""

    def __init__(self, moments: Moments, intercept: bool, targets: int, l2: float = 0.0) -> None:
        penalised = with_ridge(moments, l2, intercept, targets) if l2 else moments
        self.factor = Factorisation(penalised, intercept, targets)
        require_sound_weights(moments, lambda: self.factor)

    def coefs(self) -> Floats:
        """targets × terms: each one's shortest coefficients."""
        return shortest_coefs(self.factor)[:, 1 - self.factor.intercept :]
