"""From a table model's parameters to the values that tuning tries."""

from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from sklearn.utils import check_random_state

from nearkin.metrics.names import POWERS
from nearkin.models.base import check_choice
from nearkin.models.selection import as_choices
from nearkin.models.weighting import check_weights
from nearkin.search.validation import check_count
from nearkin.tables.encoding import SCALINGS
from nearkin.tables.projection import PROJECTIONS
from nearkin.tables.recipes import Task, Voting

USUAL = {
    "scaling": SCALINGS,
    "metric": ("euclidean", "manhattan"),
    "weights": ("uniform", "distance", "triangular"),
    "n_neighbors": (1, 3, 5, 7, 11, 15, 21, 31, 45),
}


class Menu(NamedTuple):
    """The values to try for each choice, the simplest first. None: projections if many axes."""

    scalings: Sequence[str]
    metrics: Sequence[str]
    projections: Sequence[str] | None
    votings: Sequence[Voting]
    folds: int
    scoring: Any
    seed: int


def is_auto(given: Any) -> bool:
    return isinstance(given, str) and given == "auto"


def possible_projections(task: Task) -> list[str]:
    return [name for name in PROJECTIONS if name != "lda" or task.classes is not None]


def make_menu(
    params: Mapping[str, Any], task: Task, class_weights: list[Any], scoring: Any
) -> Menu:
    """Check a model's parameters, and spell out those that are "auto"."""

    def listed(name: str) -> list[Any]:
        return list(USUAL[name]) if is_auto(params[name]) else as_choices(params[name], name)

    def among(name: str, allowed: Collection[str]) -> list[str]:
        values = ["none" if each is None and "none" in allowed else each for each in listed(name)]
        for value in values:
            check_choice(name, value, allowed)
        return values

    weightings = listed("weights")
    for weights in weightings:
        check_weights(weights)
    # A larger k gives the smoother, and so the simpler, model.
    ks = sorted((check_count(k, "n_neighbors") for k in listed("n_neighbors")), reverse=True)
    if min(ks) > task.size:
        raise ValueError(f"n_neighbors={min(ks)} is more than the {task.size} rows.")
    if check_count(params["cv"], "cv") < 2:
        raise ValueError("cv must be at least 2.")
    projections = None
    if not is_auto(params["projection"]):
        projections = among("projection", possible_projections(task))
    return Menu(
        scalings=among("scaling", SCALINGS),
        metrics=among("metric", POWERS),
        projections=projections,
        votings=[Voting(*ways) for ways in product(class_weights, weightings, ks)],
        folds=params["cv"],
        scoring=scoring,
        seed=int(check_random_state(params["random_state"]).randint(2**31)),
    )
