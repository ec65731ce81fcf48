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
        multiplier, spectrum = _level(problem, last.multiplier + last.length * last.direction)
        top, spread = spectrum.values.max(), 1 + jnp.abs(spectrum.values).max()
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
        budget = jnp.where(descends & ~ended, max_products, 0)
        direction = _direction(problem, blurred, binds, gradient, tolerance, budget)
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


def _level(problem: Problem, multiplier: Array) -> tuple[Array, Spectrum]:
    """The multiplier plus its best multiple of I, and the spectrum there.

    That move keeps the eigenvectors, so it is free, and it saves about one step. Isolated nodes,
    which pad a problem, are right already and stay where they are.
    """
    values, vectors, _ = Spectrum.of(problem.target + multiplier)
    if problem.edges is not None:  # the zeros' multipliers matter more, and nothing is saved
        return multiplier, Spectrum(values, vectors)
    joined = jnp.sign(jnp.abs(problem.target * problem.adjacency).sum(1))
    inside, outside = jnp.stack([joined, 1 - joined]) @ vectors**2
    moves = jnp.sign(inside)
    # The positive eigenvalues must add up to the number of nodes. Try keeping each number of them.
    kept = jnp.where(values >= values[:, None], moves, 0)
    shift = ((joined.sum() - kept @ values) / kept.sum(1)).min(where=moves > 0, initial=jnp.inf)
    # At a tie, an eigenvector may mix the two kinds of node.
    shift = jnp.where(((inside * outside).max() == 0) & jnp.isfinite(shift), shift, 0)
    return multiplier + shift * joined * problem.identity, Spectrum(values + shift * moves, vectors)


def _direction(
    problem: Problem,
    spectrum: Spectrum,
    binds: Array,
    gradient: Array,
    tolerance: Array | float,
    max_products: Array,
) -> Array:
    """Newton's direction, no more accurate than the next residual needs."""
    size = norm(gradient)
    enough = 0.3 * tolerance / size
    if problem.edges is not None:
        accuracy = jnp.maximum(jnp.minimum(0.1, jnp.sqrt(size)), enough)
        hessian = problem.hessian(spectrum, binds)
        return conjugate_gradients(hessian, -gradient, accuracy, max_products)[0]

    # With no graph the Hessian is nearly diagonal, so accuracy is cheap, even in float32.
    product, diagonal = spectrum.diagonal_derivative(jnp.float32)
    scales = lax.rsqrt(diagonal + epsilon(problem.target))
    scaled, _ = conjugate_gradients(
        lambda change: scales * product(scales * change) + epsilon(scales) * change,
        scales * (jnp.diag(gradient) / -size).astype(scales.dtype),
        jnp.maximum(jnp.minimum(0.01, size), enough),
        max_products,
    )
    return jnp.diag(size * scales * scaled)
