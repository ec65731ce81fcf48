"""Semismooth Newton steps on the dual, each solved by conjugate gradients."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.correlation.dual import Problem, Spectrum, conjugate_gradients, norm
from jaxstat.engine.precision import epsilon
from jaxstat.engine.status import Status, status_of


class Iterate(NamedTuple):
    """The last accepted point, and the step to try from it."""

    multiplier: Array
    positive: Array  # P₊(T + Y)
    value: Array
    binds: Array  # whether the mean constraint is active
    direction: Array
    slope: Array
    length: Array
    caution: Array  # the share of the full blur: it falls with whole steps, and rises with failures
    status: Array
    n_steps: Array  # eigendecompositions so far


def minimise(
    problem: Problem,
    start: Array,
    tolerance: Array | float,
    max_steps: Array | int,
    max_products: int,
) -> Iterate:
    """Step until the constraints' residual is within ``tolerance``, or they are proved infeasible.

    A step takes at most ``max_products`` with the Hessian. The line search shares the one loop, so
    the eigendecomposition is compiled once.
    """
    target, eps = problem.target, epsilon(problem.target)
    p = len(target)
    # No correlation matrix C has −<T, C> above this.
    reach = jnp.abs(target * problem.adjacency).sum() - p

    def step(last: Iterate) -> Iterate:
        multiplier = last.multiplier + last.length * last.direction
        spectrum = Spectrum.of(target + multiplier)
        top, spread = spectrum.values[-1], 1 + jnp.abs(spectrum.values).max()
        positive = spectrum.positive_part()
        value = (positive * positive / 2 - multiplier * problem.required).sum()
        rounding = 10 * eps * p * spread * (1 + jnp.abs(top))
        descends = value <= last.value + 1e-4 * last.length * last.slope + rounding

        nu = problem.edge_mean(multiplier)
        inside = nu > 100 * eps
        binds = inside | (problem.edge_mean(positive) < problem.min_mean)
        gradient = problem.restrict(positive - problem.required, binds)
        size = norm(gradient)
        bound = problem.mean_bound(multiplier, p * top + reach + rounding)
        status = status_of(size <= tolerance, bound < problem.min_mean - tolerance)
        ended = status != Status.UNFINISHED.value

        # Far from the solution eigenvalues will change sign, which a blurred Hessian foresees.
        caution = jnp.clip(last.caution / jnp.where(last.length < 1, 1, 1.2), 0.01, 1)
        blurred = spectrum._replace(blur=caution * size * jnp.sqrt(spread / p))
        # With no graph the Hessian is cheap and well conditioned, so accuracy saves whole steps.
        accuracy = jnp.minimum(*((0.01, size) if problem.edges is None else (0.1, jnp.sqrt(size))))
        direction, _ = conjugate_gradients(
            problem.hessian(blurred, binds),
            -gradient,
            jnp.maximum(accuracy, 0.3 * tolerance / size),
            jnp.where(descends & ~ended, max_products, 0),
        )
        # ν stays at or above zero: a step stops there, and from there may only raise it.
        rise = problem.edge_mean(direction)
        direction = problem.restrict(direction, inside | (rise > 0))
        length = jnp.where(inside & (nu + rise < 0), -nu / rise, 1)

        slope, count = (gradient * direction).sum(), last.n_steps + 1
        new = Iterate(
            multiplier, positive, value, binds, direction, slope, length, caution, status, count
        )
        shorter = last._replace(length=last.length / 2, caution=2 * last.caution, n_steps=count)
        return jax.tree.map(partial(jnp.where, descends | ended), new, shorter)

    zero, zeros = jnp.zeros((), target.dtype), jnp.zeros_like(target)
    first = Iterate(
        start,
        zeros,
        zero + jnp.inf,
        zero > 0,
        zeros,
        zero,
        zero,
        zero + 1,
        status_of(False),
        jnp.int32(0),
    )
    return lax.while_loop(
        lambda it: (it.status == Status.UNFINISHED.value) & (it.n_steps < max_steps), step, first
    )
