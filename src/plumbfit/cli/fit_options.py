"""The options of `fit` that together describe one object: its solver, and its covariance."""

import dataclasses
from typing import TYPE_CHECKING, Annotated, Any

from plumbfit.cli.parsing import flag, option, spelling_of
from plumbfit.errors import InputError

if TYPE_CHECKING:
    from plumbfit.inference.covariance import Cov
    from plumbfit.solvers.choice import SolverOption


def solver_from(
    solver: Annotated[
        str,
        option(
            "NAME", "auto, closed-form, gd (gradient descent), sgd (stochastic), grid or random."
        ),
    ] = "auto",
    minimum_norm: Annotated[
        bool | None, flag("--minimum-norm", "Share the fit among dependent columns.")
    ] = None,
    learning_rate: Annotated[
        float | None, option("RATE", "For gd and sgd: take textbook steps at this rate.")
    ] = None,
    momentum: Annotated[
        float | None, option("SHARE", "For gd: how much of each step carries into the next.")
    ] = None,
    max_epochs: Annotated[int | None, option("N", "For gd and sgd: the most passes.")] = None,
    tol: Annotated[
        float | None, option("NUMBER", "For gd and sgd: the excess loss at which to stop.")
    ] = None,
    batch_size: Annotated[int | None, option("N", "For sgd: the rows in each step.")] = None,
    sampling: Annotated[str | None, option("KIND", "For sgd: shuffle, uniform or cyclic.")] = None,
    seed: Annotated[int | None, option("N", "For sgd and random: the seed of the draws.")] = None,
    bounds: Annotated[
        str | None, option("LOW:HIGH,...", "For grid and random: where to search, for each term.")
    ] = None,
    points: Annotated[int | None, option("N", "For grid: the values of each term.")] = None,
    samples: Annotated[int | None, option("N", "For random: the points to try.")] = None,
) -> "SolverOption":
    settings = {name: value for name, value in locals().items() if value is not None}
    del settings["solver"]
    from plumbfit.solvers.choice import named

    if bounds is not None:
        settings["bounds"] = [pair.split(":") for pair in bounds.split(",")]
    chosen: Any = named("closed-form" if solver == "auto" and minimum_norm else solver)
    for name in settings:
        if not hasattr(chosen, name):
            raise InputError(f"{spelling_of(name)} does not apply to --solver {solver}.")
    return dataclasses.replace(chosen, **settings) if chosen else "auto"


def cov_from(
    cov: Annotated[
        str, option("KIND", "classical; or HC0, HC1, HC2 or HC3, for uneven variance.")
    ] = "classical",
    cluster: Annotated[
        list[str] | None,
        option("COLUMN", "Cluster the errors by this column. Repeat for up to three."),
    ] = None,
    jackknife: Annotated[
        bool, flag("--jackknife", "For --cluster: leave out each cluster in turn (CR3).")
    ] = False,
    newey_west: Annotated[
        int | None, option("LAGS", "Newey-West errors with this many lags.")
    ] = None,
    driscoll_kraay: Annotated[
        int | None, option("LAGS", "Driscoll-Kraay errors with this many lags.")
    ] = None,
) -> "Cov":
    from plumbfit.inference.covariance import Cluster, DriscollKraay, NeweyWest, checked

    chosen: list[Cov] = [] if cov == "classical" else [checked(cov)]
    if cluster:
        chosen.append(Cluster(*cluster, jackknife=jackknife))
    if newey_west is not None:
        chosen.append(NeweyWest(newey_west))
    if driscoll_kraay is not None:
        chosen.append(DriscollKraay(driscoll_kraay))
    if len(chosen) > 1:
        raise InputError("Choose one of --cov, --cluster, --newey-west and --driscoll-kraay.")
    return chosen[0] if chosen else "classical"
