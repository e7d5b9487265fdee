"""The attributes by which maketables reads a model, so that its ETable takes ours."""

from typing import Any

import numpy as np

from plumbfit.errors import UnavailableError, import_extra
from plumbfit.model.holder import Holder
from plumbfit.text import figures

_COLUMNS = {"b": "coef", "se": "se", "t": "t", "p": "p", "ci95l": "lower", "ci95u": "upper"}
_ATTRIBUTES = {
    "ll": "loglik",
    "fvalue": "f",
    "f_pvalue": "f_p",
    **{name: name for name in ("adj_r2", "aic", "bic", "df_resid")},
}


class PlugIn(Holder):
    @property
    def __maketables_coef_table__(self) -> Any:
        own = figures.coefficients(self._estimate, 0.95)
        columns = {theirs: own.get(ours, np.nan) for theirs, ours in _COLUMNS.items()}
        return import_extra("pandas", "tables").DataFrame(columns, index=own["term"])

    @property
    def __maketables_depvar__(self) -> str:
        return self._estimate.inputs.target

    @property
    def __maketables_fixef_string__(self) -> str | None:
        from plumbfit.text.side_by_side import effects_of

        return "+".join(effects_of(self._estimate)) or None

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        from plumbfit.text.side_by_side import statistics_of

        return list(statistics_of(self._estimate))

    def __maketables_stat__(self, key: str) -> object:
        from plumbfit.text.side_by_side import statistics_of

        try:
            if key in _ATTRIBUTES:
                return getattr(self, _ATTRIBUTES[key])
            return statistics_of(self._estimate).get(key)
        except UnavailableError:
            return None
