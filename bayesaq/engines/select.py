"""The engines by name, and the choice among them."""

from typing import NamedTuple

from bayesaq.engines.base import NamedEngine, Offer, Unsuitable
from bayesaq.engines.blocks.engine import BlocksEngine
from bayesaq.engines.exact import DenseEngine, KalmanEngine
from bayesaq.engines.panel.engine import PanelEngine
from bayesaq.engines.plan import Thresholds
from bayesaq.engines.sparse.engine import SparseEngine
from bayesaq.errors import InputError, check_choice
from bayesaq.latent.problem import Problem

ENGINES: dict[str, type[NamedEngine]] = {
    each.name: each for each in (DenseEngine, KalmanEngine, BlocksEngine, PanelEngine, SparseEngine)
}


class Selection(NamedTuple):
    """An engine, with its offer."""

    engine: type[NamedEngine]
    offer: Offer


def named(name: str, problem: Problem, thresholds: Thresholds, dimension: int) -> Selection:
    """The engine that was asked for, if it can take the problem."""
    check_choice("engine", name, ENGINES)
    offer = ENGINES[name].offer(problem, thresholds, dimension)
    if isinstance(offer, Unsuitable):
        raise InputError(f"The {name} engine cannot take this model. {offer.reason}")
    return Selection(ENGINES[name], offer)


def quickest_exact(problem: Problem, thresholds: Thresholds, dimension: int) -> Selection:
    """The dense engine or the Kalman filter, which give the same results."""
    both = (named(x.name, problem, thresholds, dimension) for x in (DenseEngine, KalmanEngine))
    return min(both, key=lambda each: each.offer.cost.seconds)


def approximate(problem: Problem, thresholds: Thresholds, dimension: int) -> Selection:
    """The block engine, unless the panel engine takes the problem and is much quicker."""
    general = named(BlocksEngine.name, problem, thresholds, dimension)
    if problem.site_count >= thresholds.panel_from_sites:
        offer = PanelEngine.offer(problem, thresholds, dimension)
        seconds = general.offer.setup_seconds / thresholds.panel_from_speedup
        if isinstance(offer, Offer) and offer.setup_seconds <= seconds:
            return Selection(PanelEngine, offer)
    return general
