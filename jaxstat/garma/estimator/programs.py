"""The compiled programs behind the estimator."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap

from jaxstat.engine.rows import on_cpu
from jaxstat.engine.status import Status
from jaxstat.frontend.draws import key_of
from jaxstat.garma import estimation, simulation
from jaxstat.garma.coordinates import Problem, with_nu
from jaxstat.garma.estimation import Fit
from jaxstat.garma.model import Model
from jaxstat.garma.outlook import Outlook
from jaxstat.garma.uncertainty import Approximation, Assessment, assess

_SHORT = 6000


class Sample(NamedTuple):
    """One padded series on (0, 1), or with a further first axis a batch of them."""

    y: Any
    X: Any
    length: Any
    fixed: Any
    x_start: Any = None  # in place of the model's own

    @property
    def is_short(self) -> bool:
        """Whether one pass over it takes next to no time, however it is compiled."""
        return len(self.y) <= _SHORT

    def weights(self) -> Array:
        return (jnp.arange(len(self.y)) < self.length).astype(self.y.dtype)


class Search(NamedTuple):
    """The options of the search that all series share."""

    model: Model
    init: Any
    max_steps: Any


def fit_and_assess(sample: Sample, search: Search, cov_type: Array) -> tuple[Fit, Assessment]:
    found = _fit(sample, search)
    return found, _assess(sample, search.model, found.params, cov_type)


def solve(sample: Sample, search: Search, *, most_steps: int | None = None) -> Fit:
    """One fit of a batch. ``most_steps`` makes it a first pass that gives up early.

    A CPU solves the batch's series one after another, each in its cache and in its own number of
    steps, which is as fast as in lockstep and leaves no series waiting for another.
    """
    if most_steps is not None:
        search = search._replace(max_steps=jnp.minimum(search.max_steps, most_steps))
    found = (sequential_vmap(_fit) if on_cpu() else _fit)(sample, search)
    if most_steps is None:
        return found
    # If any start was cut short, the second pass might choose another maximum.
    cut_short = found.steps >= most_steps
    return found._replace(status=jnp.where(cut_short, Status.UNFINISHED.value, found.status))


def approximate(item: tuple[Sample, Array], model: Model, cov_type: Array) -> Approximation:
    sample, params = item
    return _assess(sample, model, params, cov_type).approximation


def new_series(
    draw_id: Array, key: Array, model: Model, params: Array, X: Array, given: Array | None
) -> Array:
    return simulation.simulate(key_of(key, draw_id), model, params, len(X), X, given=given)


def point_forecast(model: Model, params: Array, sample: Sample, X: Array) -> Array:
    state = simulation.state_after(model, params, sample.y, sample.X, sample.length)
    return simulation.forecast(model, params, state, len(X), X)


def outlook(sample: Sample, model: Model, working: Array, centre: Array) -> Outlook:
    problem = Problem.of(model, sample.y, sample.X, sample.weights(), sample.fixed, centre)
    return Outlook.of(problem, working, sample.length)


def path(
    item: tuple[Array, Array], key: Array, model: Model, working: Array, start: Outlook, X: Array
) -> Array:
    """A path with its own change to the parameters. X is centred."""
    draw_id, change = item
    params, state = with_nu(model, working + change, jnp.exp), start.state_at(change)
    return simulation.simulate(key_of(key, draw_id), model, params, len(X), X, state=state)


def _fit(sample: Sample, search: Search) -> Fit:
    model = search.model
    if sample.x_start is not None:
        model = eqx.tree_at(lambda m: m.x_start, model, sample.x_start, is_leaf=lambda x: x is None)
    options = {"fixed": sample.fixed, "init": search.init, "max_steps": search.max_steps}
    return estimation.fit(model, sample.y, sample.X, sample.weights(), **options)


def _assess(sample: Sample, model: Model, params: Array, cov_type: Array) -> Assessment:
    problem = Problem.of(model, sample.y, sample.X, sample.weights(), sample.fixed)
    return assess(problem, params, cov_type)
