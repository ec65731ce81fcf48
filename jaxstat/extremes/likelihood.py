"""The mixture's likelihood, and its maximum at given thresholds or by a local search.

The likelihood splits. The zero mass is the share of zeros, and at a given threshold the bulk and
the tail are separate problems, unless the density must be continuous.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import xlogy

from jaxstat.engine.precision import full_precision
from jaxstat.engine.status import Status
from jaxstat.extremes import bulk, pareto
from jaxstat.extremes.bulk import Sums
from jaxstat.extremes.distribution import Mixture, log_density
from jaxstat.extremes.minimise import nelder_mead, newton
from jaxstat.extremes.tail import fit_tail

LEAST_COUNT = 5  # of values on either side of a threshold


class Fit(NamedTuple):
    law: Mixture
    loglik: Array
    status: Array


def loglik(x: Array, law: Mixture, weights: Array | None = None) -> Array:
    """The log-likelihood of values x ≥ 0."""
    terms = log_density(x, law)
    return (terms if weights is None else weights * jnp.where(weights > 0, terms, 0)).sum()


@full_precision
def fit(
    x: Array,
    threshold: Array | float,
    weights: Array | None = None,
    *,
    free_tail_mass: bool = True,
    continuous: bool = False,
    n_largest: int | None = None,
) -> Fit:
    """Maximise the likelihood at one threshold. The fit is differentiable in x and the weights.

    Args:
        free_tail_mass: whether the tail's mass is its share of the data, or the gamma's.
        continuous: whether the tail's scale must make the density continuous.
        n_largest: a promise that only this many values, the first, can exceed the threshold.
    """
    data = _Data.of(x, weights, n_largest)
    threshold = jnp.asarray(threshold, data.x.dtype)
    sums, excess, shares = data.split(threshold)
    enough = data.has_enough(sums)
    (point, status), value = newton(
        lambda point, sums: -bulk.evaluate(point, sums, free_tail_mass).loglik,
        bulk.start(sums),
        sums,
        wanted=enough,
    )
    if continuous:
        # A shape of 0 has every excess in its support.
        joint = partial(_joint_loss, free_tail_mass=free_tail_mass, continuous=True)
        init, args = jnp.append(point, 0), (sums, excess, shares)
        (point, status), value = newton(joint, init, args, wanted=enough)
        scale, shape = _tail_of(point, bulk.evaluate(point, sums, free_tail_mass), continuous)
    else:
        scale, shape, tail_loglik, tail_status = fit_tail(excess, shares)
        value, status = value - tail_loglik, jnp.maximum(status, tail_status)
    return data.finish(threshold, sums, point, (scale, shape), value, status, free_tail_mass)


def profile(x: Array, thresholds: Array, weights: Array | None = None, **options: Any) -> Fit:
    """``fit`` at every threshold at once. Where it fails, the log-likelihood is −∞."""
    return jax.vmap(lambda threshold: fit(x, threshold, weights, **options))(thresholds)


def best(fits: Fit) -> Fit:
    """The most likely of a profile's fits."""
    place = fits.loglik.argmax()
    return jax.tree.map(lambda values: values[place], fits)


@full_precision
def local_search(
    x: Array,
    start: Mixture,
    weights: Array | None = None,
    *,
    continuous: bool = False,
) -> Fit:
    """Climb from ``start`` by Nelder and Mead's method, moving the threshold too.

    The likelihood jumps at every value, so this ends at one of many maxima, near the start. It has
    no derivatives. The tail's mass is free if ``start`` has one.
    """
    x, start, weights = lax.stop_gradient((x, start, weights))
    data, free_tail_mass = _Data.of(x, weights, None), start.tail_mass is not None
    unit = start.threshold

    def unpack(state: Array) -> tuple[Array, Array]:
        """The threshold, and the rest in its units. Moving it alone leaves the others in place."""
        threshold = data.clear_of_ties(unit * jnp.exp(state[0]))
        has_units = jnp.array([0, 1, 0, 1], state.dtype)[: len(state) - 1]
        return threshold, state[1:] - has_units * jnp.log(threshold / unit)

    def loss(state: Array) -> Array:
        threshold, point = unpack(state)
        args = data.split(threshold)
        value = _joint_loss(point, args, free_tail_mass, continuous) + jnp.log(threshold / unit)
        return jnp.where(data.has_enough(args[0]), value, jnp.inf)

    mean, shape = start.bulk_shape * start.bulk_scale / unit, jnp.fmax(start.tail_shape, -0.95)
    init = [1.0, start.bulk_shape, mean, 1 + shape, start.tail_scale / unit][: 5 - continuous]
    state, status = nelder_mead(loss, jnp.log(jnp.array(init, data.x.dtype)))
    threshold, point = unpack(state)
    sums = data.split(threshold)[0]
    tail = _tail_of(point, bulk.evaluate(point, sums, free_tail_mass), continuous)
    value = loss(state) - jnp.log(threshold / unit)
    return data.finish(threshold, sums, point, tail, value, status, free_tail_mass)


class _Data(NamedTuple):
    x: Array
    weights: Array  # of the positive values
    n_zeros: Array
    n_largest: int | None

    @classmethod
    def of(cls, x: Array, weights: Array | None, n_largest: int | None) -> "_Data":
        x = jnp.asarray(x, jnp.result_type(float, x))
        weights = jnp.ones_like(x) if weights is None else jnp.asarray(weights, x.dtype)
        n_zeros = jnp.where(x >= 0, jnp.where(x == 0, weights, 0), weights * jnp.nan)
        return cls(
            x, jnp.where(x > 0, weights, 0), jnp.where(weights > 0, n_zeros, 0).sum(), n_largest
        )

    def split(self, threshold: Array) -> tuple[Sums, Array, Array]:
        """The bulk's sums, and the excesses with their shares. All are in the threshold's units."""
        top = slice(self.n_largest)
        excess = (self.x[top] - threshold) / threshold
        shares = jnp.where(excess > 0, self.weights[top], 0) / self.weights.sum()
        return Sums.of(self.x, self.weights, threshold), jnp.where(shares > 0, excess, 0), shares

    def clear_of_ties(self, threshold: Array) -> Array:
        """Just under a tied value the likelihood has no bound, so go midway to the value below."""
        seen = self.weights > 0
        above = jnp.where(seen & (self.x > threshold), self.x, jnp.inf).min()
        below = jnp.where(seen & (self.x <= threshold), self.x, 0).max()
        tied = jnp.where(self.x == above, self.weights, 0).sum() > 1
        return jnp.where(tied, (below + above) / 2, threshold)

    def has_enough(self, sums: Sums) -> Array:
        smaller = jnp.minimum(sums.bulk_share, sums.tail_share) * self.weights.sum()
        return (smaller > LEAST_COUNT - 0.01) & jnp.isfinite(self.n_zeros)

    def finish(
        self,
        threshold: Array,
        sums: Sums,
        point: Array,
        tail: tuple[Array, Array],
        loss: Array,
        status: Array,
        free_tail_mass: bool,
    ) -> Fit:
        """Go back to the data's units, and put the zeros in."""
        count = self.weights.sum()
        zero_mass = self.n_zeros / (self.n_zeros + count)
        law = Mixture(
            zero_mass,
            jnp.exp(point[0]),
            threshold * jnp.exp(point[1] - point[0]),
            threshold,
            threshold * tail[0],
            tail[1],
            (1 - zero_mass) * sums.tail_share if free_tail_mass else None,
        )
        zeros = xlogy(self.n_zeros, jnp.where(zero_mass > 0, zero_mass, 1))
        total = zeros + count * (jnp.log1p(-zero_mass) - loss - jnp.log(threshold))
        return Fit(law, jnp.where(status == Status.CONVERGED.value, total, -jnp.inf), status)


def _tail_of(point: Array, below: bulk.Bulk, continuous: bool) -> tuple[Array, Array]:
    """After the bulk's two coordinates come log(1 + shape), and the log scale if that is free."""
    return jnp.exp(below.log_matching_scale if continuous else point[3]), jnp.expm1(point[2])


def _joint_loss(point: Array, args: tuple, free_tail_mass: bool, continuous: bool) -> Array:
    sums, excess, shares = args
    below = bulk.evaluate(point, sums, free_tail_mass)
    tail = pareto.log_density(excess, *_tail_of(point, below, continuous))
    return -below.loglik - (shares * tail).sum()
