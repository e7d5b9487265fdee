"""One factorisation for several targets."""

from plumbfit.arrays import Floats
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import Moments
from plumbfit.core.objective import with_ridge
from plumbfit.core.shortest import shortest
from plumbfit.core.weights import require_sound_weights


class SeveralTargets:
    """Ridge, or least squares, for each of the last `targets` columns of the moments."""

    def __init__(self, moments: Moments, intercept: bool, targets: int, l2: float = 0.0) -> None:
        penalised = with_ridge(moments, l2, intercept, targets) if l2 else moments
        self.factor, self._targets = Factorisation(penalised, intercept, targets), targets
        require_sound_weights(moments, lambda: self.factor)

    def coefs(self) -> list[Floats]:
        """Each target's shortest coefficients, one a term."""
        factor = self.factor
        lines = (shortest(factor.line(k), factor) for k in range(-self._targets, 0))
        return [line.coef[1 - factor.intercept :] for line in lines]
