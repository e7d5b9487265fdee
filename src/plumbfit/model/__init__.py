"""The fitted model that users hold: a front on an `Estimate`."""

import os
from collections.abc import Sequence
from typing import Literal

from numpy.typing import ArrayLike

from plumbfit.design.roles import Role, Roles
from plumbfit.inference import solving
from plumbfit.inference.covariance import Cov
from plumbfit.inference.estimate import Estimate
from plumbfit.model.conclusions import Conclusions
from plumbfit.model.figures import Figures
from plumbfit.model.panels import Panels
from plumbfit.model.plug_in import PlugIn
from plumbfit.model.predictions import Predictions


class Model(Figures, Conclusions, Predictions, Panels, PlugIn):
    """A fit. It is immutable, and computes each statistic when it is asked for.

    Arrays follow the order of `terms`, with NaN for a dependent column, and for an error that the
    data cannot support. A statistic that does not apply at all raises `UnavailableError` with the
    reason. Several methods take rows:

    - `data` is any table that `fit` takes or, for a model fitted on arrays, X.
    - `y` is the target, for a model fitted on arrays.
    - `weights` is a column's name or one value a row; by default, the model's own column.
    """

    def __reduce__(self) -> tuple[type["Model"], tuple[Estimate]]:
        return Model, (solving.settled(self._estimate).without_rows(),)

    def update(
        self,
        data: object,
        y: ArrayLike | None = None,
        weights: Role | None = None,
        *,
        na: str | Sequence[str] | None = None,
    ) -> "Model":
        """The exact fit of the model's rows together with new ones.

        Args:
            data: The new rows.
            y: Their target, for a model fitted on arrays.
            weights: Their weights, unless the model knows the column.
            na: As in `fit`; by default, the model's.
        """
        return Model(solving.update(self._estimate, data, y, weights, na))

    def __add__(self, other: "Model") -> "Model":
        """The exact fit of this model's rows together with those of the `other`."""
        if not isinstance(other, Model):
            return NotImplemented
        return Model(solving.merge(self._estimate, other._estimate))

    def __radd__(self, other: Literal[0]) -> "Model":
        return self if other == 0 else NotImplemented  # so that sum() works

    def with_cov(
        self,
        cov: Cov,
        data: object = None,
        y: ArrayLike | None = None,
        weights: Role | None = None,
        order: Role | None = None,
        panel: Role | None = None,
    ) -> "Model":
        """The same fit with other standard errors.

        Args:
            cov: As in `fit`.
            data: All the rows that were fitted, for any but "classical".
            y: Their target, for a model fitted on arrays.
            weights: Their weights, unless the model knows the column.
            order: Each row's time, for `NeweyWest` and `DriscollKraay`; by default, the model's.
            panel: Each row's unit, for `NeweyWest`; by default, the model's.
        """
        roles = Roles(weights, order=order, panel=panel)
        return Model(solving.with_cov(self._estimate, cov, data, y, roles))

    def with_smearing(self, data: object, weights: Role | None = None) -> "Model":
        """The same fit of a logarithm, with the exact factor for scale="original".

        Args:
            data: All the rows that were fitted.
            weights: Their weights, unless the model knows the column.
        """
        from plumbfit.inference.predicting.original_scale import with_smearing

        return Model(with_smearing(self._estimate, data, Roles(weights)))

    def save(self, path: str | os.PathLike[str], moments: bool | None = None) -> None:
        """Write the model as JSON, for `load`.

        Args:
            path: The file, which is replaced only once the new one is complete.
            moments: Whether to keep the sums that updates and standard errors need. By default
                they are kept unless they would reveal a row; then a fresh fit warns, and a model
                that was loaded, updated or merged raises `InputError`. The file remembers True.
        """
        from plumbfit.export.saving import save

        save(self._estimate, path, moments)


def estimate_of(model: Model) -> Estimate:
    """What lies behind a model, for the parts of plumbfit that are handed one."""
    return model._estimate


def load(path: str | os.PathLike[str]) -> Model:
    """Open the model that `Model.save` wrote to `path`."""
    from plumbfit.export.loading import read

    return Model(read(path))
