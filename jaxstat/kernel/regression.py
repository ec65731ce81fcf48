"""Kernel ridge regression: minimise Σ w (y − f(x))² + α ‖f‖² over a kernel's functions.

Throughout, ``y`` is (n,) or (n, targets), and ``alpha`` is one number or one per target.
``centres``, usually a random subset of the rows, ask for Nyström's approximation.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstat.engine.precision import full_precision
from jaxstat.engine.status import status_of
from jaxstat.kernel.conjugate_gradients import conjugate_gradients
from jaxstat.kernel.kernels import Kernel
from jaxstat.kernel.spaces import Basis, Dual, Space, space_for, together
from jaxstat.kernel.validation import loo_path


class Fit(NamedTuple):
    """The function ``basis(x) @ coef``."""

    basis: Basis
    coef: Array  # (size,) or (size, targets)
    status: Array  # DIVERGED if K + αI is not positive definite

    @full_precision
    def predict(self, X: Array) -> Array:
        return self.basis.evaluate(self.coef, jnp.asarray(X, self.coef.dtype))


@full_precision
def ridge(
    kernel: Kernel,
    X: Array,
    y: Array,
    alpha: Array | float,
    weights: Array | None = None,
    *,
    centres: Array | None = None,
) -> Fit:
    """The fit, which is differentiable in every argument."""
    space = _space(kernel, X, weights, centres)
    coef = _by_penalty(lambda alpha, Y: space.expand(space.solve(alpha, Y)), space, y, alpha)
    return Fit(space.basis, coef, status_of(True, ~jnp.isfinite(coef).all()))


@full_precision
def falkon(
    kernel: Kernel,
    X: Array,
    y: Array,
    alpha: Array | float,
    weights: Array | None = None,
    *,
    centres: Array,
    tolerance: float = 1e-7,
    max_steps: int = 100,
) -> Fit:
    """``ridge`` with centres, by preconditioned conjugate gradients. It suits many centres."""
    space = _space(kernel, X, weights, centres)

    def solve(alpha: Array, Y: Array) -> tuple[Array, Array]:
        z, status = conjugate_gradients(space, alpha, Y, tolerance, max_steps)
        return space.expand(z), jnp.broadcast_to(status, Y.shape[1:])

    coef, status = _by_penalty(solve, space, y, alpha)
    return Fit(space.basis, coef, status.max())


@full_precision
def loo_residuals(
    kernel: Kernel,
    X: Array,
    y: Array,
    alpha: Array | float,
    weights: Array | None = None,
    *,
    centres: Array | None = None,
) -> Array:
    """Each row's error under the fit to all other rows, and 0 at weight 0. Differentiable."""
    space = _space(kernel, X, weights, centres)

    def residuals(alpha: Array, Y: Array) -> Array:
        factor = space.factor(alpha, 1) if isinstance(space, Dual) else space.factor(alpha)
        return space.loo_residuals(factor, Y)

    return _by_penalty(residuals, space, y, alpha)


@full_precision
def forward_errors(
    kernel: Kernel, X: Array, y: Array, alpha: Array | float, weights: Array | None = None
) -> Array:
    """Each row's error under the fit to the rows before it, and 0 at weight 0. Differentiable."""
    space = Dual.of(kernel, *_rows(X, weights))
    return _by_penalty(lambda a, Y: space.forward_errors(space.factor(a, 1), Y), space, y, alpha)


@full_precision
def loo_errors(
    kernel: Kernel,
    X: Array,
    y: Array,
    alphas: Array,
    weights: Array | None = None,
    *,
    centres: Array | None = None,
) -> Array:
    """The mean squared leave-one-out error for each of a grid of penalties, and each target.

    To differentiate, use ``loo_residuals``: eigenvectors have no derivative at ties.
    """
    space = _space(kernel, X, weights, centres)
    Y = jnp.asarray(y, space.X.dtype).reshape(len(X), -1)
    errors = loo_path(space, Y, jnp.asarray(alphas, Y.dtype))
    return errors.reshape(len(errors), *jnp.shape(y)[1:])


@full_precision
def influence(
    kernel: Kernel,
    X: Array,
    y: Array,
    alpha: Array | float,
    weights: Array | None = None,
    *,
    points: Array,
    centres: Array | None = None,
) -> Array:
    """The derivative of the fit at each point in each row's log weight: (n, points[, targets])."""
    space = _space(kernel, X, weights, centres)
    points = jnp.asarray(points, space.X.dtype)

    def derivatives(alpha: Array, Y: Array) -> Array:
        at_points = space.coordinates(space.basis(points).T)
        z, z_points = together(space.factor(alpha).solve, space.project(Y), at_points)
        fitted = space.basis.evaluate(space.expand(z), space.X)
        return space.row_weights(z_points)[:, :, None] * (Y - fitted)[:, None]

    return _by_penalty(derivatives, space, y, alpha)


def _rows(X: Array, weights: Array | None) -> tuple[Array, Array]:
    X = jnp.asarray(X, jnp.result_type(X, float))
    return X, jnp.ones(len(X), X.dtype) if weights is None else jnp.asarray(weights, X.dtype)


def _space(kernel: Kernel, X: Array, weights: Array | None, centres: Array | None) -> Space:
    X, weights = _rows(X, weights)
    return space_for(kernel, X, weights, None if centres is None else jnp.asarray(centres, X.dtype))


def _by_penalty(function: Callable, space: Space, y: Array, alpha: Array | float) -> Array:
    """Apply ``function(alpha, Y)``, whose results end in the targets, to targets that share α."""
    Y = jnp.asarray(y, space.X.dtype).reshape(len(space.X), -1)
    alpha = jnp.asarray(alpha, Y.dtype)
    if alpha.ndim == 0:
        results = function(alpha, Y)
    else:
        each = lax.map(lambda pair: function(*pair), (alpha, Y.T[:, :, None]))
        results = jax.tree.map(lambda x: jnp.moveaxis(x[..., 0], 0, -1), each)
    return results if jnp.ndim(y) > 1 else jax.tree.map(lambda x: x[..., 0], results)
