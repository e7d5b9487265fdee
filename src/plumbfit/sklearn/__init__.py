"""scikit-learn's linear models, computed by plumbfit. Change the import and nothing else."""

from plumbfit.errors import import_extra

import_extra("sklearn", "sklearn")

from plumbfit.sklearn.elastic_net import ElasticNet, Lasso  # noqa: E402
from plumbfit.sklearn.elastic_net_cv import ElasticNetCV, LassoCV  # noqa: E402
from plumbfit.sklearn.least_squares import LinearRegression, Ridge  # noqa: E402
from plumbfit.sklearn.ridge_cv import RidgeCV  # noqa: E402
from plumbfit.sklearn.sgd import SGDRegressor  # noqa: E402

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "SGDRegressor",
]

# Meta-estimators such as RANSAC check for scikit-learn's own classes.
for _name in __all__:
    getattr(import_extra("sklearn.linear_model", "sklearn"), _name).register(globals()[_name])
