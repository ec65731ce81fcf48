"""Where a ridge problem is solved: in n dual coordinates, or in a few primal ones.

Either way it is (G + αI) z = ``project(Y)``, and the fitted function is
``basis(x) @ expand(z)``. Solving, tuning and inference are written once, on top of that.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxstat.engine.precision import epsilon
from jaxstat.engine.rows import Blocks, block_rows, count_blocks, cut, on_cpu
from jaxstat.kernel.cholesky import Cholesky, count_tiles
from jaxstat.kernel.families import root
from jaxstat.kernel.kernels import Kernel

_LARGEST_JITTER = 1e-5  # a matrix that needs more is indefinite by more than rounding


class Basis(eqx.Module):
    """The kernel at some centres, or with no centres its own features."""

    kernel: Kernel
    centres: Array | None

    def __call__(self, X: Array) -> Array:
        return self.kernel.features(X) if self.centres is None else self.kernel(X, self.centres)

    def size(self, X: Array) -> int:
        return self.kernel.rank(X.shape[1]) or 0 if self.centres is None else len(self.centres)

    def map(self, function: Callable, X: Array, *rows: Array) -> Array:
        """Join ``function(basis(X), *rows)`` over blocks of rows."""
        count = count_blocks(len(X), self._block(X))
        if count == 1:
            return function(self(X), *rows)
        on_block = jax.checkpoint(lambda block: function(self(block[0]), *block[1:]))
        mapped = lax.map(on_block, [cut(array, count, "edge") for array in (X, *rows)])
        return mapped.reshape(-1, *mapped.shape[2:])[: len(X)]

    def sum(self, function: Callable, X: Array, weights: Array, *rows: Array) -> Any:
        """Add up ``function(basis(X), weights, *rows)`` over blocks of rows."""

        @jax.checkpoint  # or a gradient would keep every block
        def on_block(weights: Array, columns: Array, *others: Array) -> Any:
            return function(self(columns.T), weights, *(other.T for other in others))

        return Blocks.of(weights, X, *rows, size=self._block(X)).sum(on_block)

    def evaluate(self, coef: Array, X: Array) -> Array:
        if coef.ndim == 1:
            return self.map(lambda values: values @ coef, X)
        wide = _widened(coef)
        return self.map(lambda values: (values @ wide)[:, : coef.shape[1]], X)

    def _block(self, X: Array) -> int:
        return int(np.clip(512 * block_rows() // self.size(X), 128, block_rows()))


class Space(eqx.Module):
    """Rows and their weights, with the functions that may be fitted to them."""

    basis: Basis
    X: Array
    weights: Array

    def gram(self) -> Array:
        """G."""
        raise NotImplementedError

    def times(self, z: Array) -> Array:
        """Gz, without forming G."""
        raise NotImplementedError

    def project(self, Y: Array) -> Array:
        raise NotImplementedError

    def expand(self, z: Array) -> Array:
        raise NotImplementedError

    def coordinates(self, values: Array) -> Array:
        """The transpose of ``expand``."""
        raise NotImplementedError

    def row_weights(self, z: Array) -> Array:
        """The transpose of ``project``."""
        raise NotImplementedError

    def loo_residuals(self, factor: Cholesky, Y: Array) -> Array:
        """Each row's error under the fit to the other rows."""
        raise NotImplementedError

    def with_rows(self, X: Array, weights: Array) -> Self:
        return replace(self, X=X, weights=weights)

    def factor(self, alpha: Array) -> Cholesky:
        """Of G + αI."""
        return Cholesky.of(self.gram(), alpha)

    def solve(self, alpha: Array, Y: Array) -> Array:
        """z."""
        return self.factor(alpha).solve(self.project(Y))

    def smoother(self, factor: Cholesky, points: Array, pilot: Array | None = None) -> Array:
        """The (n, points) weights that the fit at each point gives to the rows' outcomes.

        ``pilot`` holds another smoother's weights. Its fit to this one's residuals is then added,
        as an estimate of the bias.
        """
        values = self.basis(points).T
        if pilot is None:
            return self.row_weights(factor.solve(self.coordinates(values)))

        def on_block(at_rows: Array, weights: Array, pilot: Array) -> Array:
            return (pilot.T * jnp.sign(weights)) @ at_rows

        missed = values - self.basis.sum(on_block, self.X, self.weights, pilot).T
        return pilot + self.row_weights(factor.solve(self.coordinates(missed)))


class Dual(Space):
    """The exact problem: G = √w K √w."""

    @classmethod
    def of(cls, kernel: Kernel, X: Array, weights: Array) -> "Dual":
        return cls(Basis(kernel, X), X, weights)

    def with_rows(self, X: Array, weights: Array) -> Self:
        return replace(self, basis=Basis(self.basis.kernel, X), X=X, weights=weights)

    def gram(self) -> Array:
        return self.project(self.basis(self.X)) * root(self.weights)

    def times(self, z: Array) -> Array:
        return self.project(self.basis.evaluate(self.expand(z), self.X))

    def project(self, Y: Array) -> Array:
        return root(self.weights)[:, None] * Y

    def expand(self, z: Array) -> Array:
        return self.project(z)

    def coordinates(self, values: Array) -> Array:
        return self.project(values)

    def row_weights(self, z: Array) -> Array:
        return self.project(z)

    def factor(self, alpha: Array, count: int | None = None, dtype: Any = None) -> Cholesky:
        """In ``count`` tiles a side. A narrower ``dtype`` is good for a preconditioner."""
        dtype = dtype or self.X.dtype
        count = count or count_tiles(len(self.X))
        X = cut(self.X, count, "edge")
        roots = cut(root(self.weights), count, "constant")

        def tile(i: Array, j: Array) -> Array:
            return (roots[i][:, None] * self.basis.kernel(X[i], X[j]) * roots[j]).astype(dtype)

        return Cholesky.of_tiles(tile, count, jnp.asarray(alpha, dtype))

    def solve(self, alpha: Array, Y: Array) -> Array:
        """Derivatives reuse the factor, and take the kernel's a block of rows at a time."""
        factor = stop_gradient(self).factor(lax.stop_gradient(alpha))
        return lax.custom_linear_solve(
            lambda z: self.times(z) + alpha * z,
            self.project(Y),
            lambda _, b: factor.solve(b),
            symmetric=True,
        )

    def loo_residuals(self, factor: Cholesky, Y: Array) -> Array:
        if factor.n_tiles == 1:
            half, inverse = together(
                factor.forward, self.project(Y), jnp.eye(len(Y), dtype=Y.dtype)
            )
            return self._unweighted(inverse.T @ half / jnp.square(inverse).sum(0)[:, None])
        z = factor.solve(self.project(Y))
        return self._unweighted(z / factor.inverse_diagonal()[: len(z), None])

    def forward_errors(self, factor: Cholesky, Y: Array) -> Array:
        """Each row's error under the fit to the rows before it."""
        return self._unweighted(factor.diagonal()[: len(Y), None] * factor.forward(self.project(Y)))

    def _unweighted(self, errors: Array) -> Array:
        return errors / jnp.sqrt(jnp.where(self.weights > 0, self.weights, 1))[:, None]


class Primal(Space):
    """Ridge regression on features F, so that G = F′wF.

    Nyström's features are the basis times ``whitener``′, which makes them orthonormal in the
    kernel's norm. A kernel's own features are so already, and have no whitener.
    """

    whitener: Array | None  # the inverse of the lower Cholesky factor at the centres
    stored_gram: Array | None = None

    @classmethod
    def of(cls, kernel: Kernel, X: Array, weights: Array, centres: Array | None) -> "Primal":
        whitener = None if centres is None else _whitener(kernel(centres, centres))
        return cls(Basis(kernel, centres), X, weights, whitener)

    def with_rows(self, X: Array, weights: Array) -> Self:
        return replace(self, X=X, weights=weights, stored_gram=None)

    def gram(self) -> Array:
        if self.stored_gram is not None:
            return self.stored_gram
        # In strips, the whitener's zeros and G's symmetry save three eighths of the work.
        size = self.basis.size(self.X)
        strips = list(pairwise(np.linspace(0, size, min(4, 1 + size // 200) + 1).astype(int)))

        def lower_blocks(values: Array, weights: Array) -> list[list[Array]]:
            if self.whitener is None:
                features = [values[:, a:b].T for a, b in strips]
            else:
                features = [self.whitener[a:b, :b] @ values[:, :b].T for a, b in strips]
            return [
                [(F * weights) @ E.T for E in features[: i + 1]] for i, F in enumerate(features)
            ]

        lower = self.basis.sum(lower_blocks, self.X, self.weights)
        return jnp.block(
            [row + [below[i].T for below in lower[i + 1 :]] for i, row in enumerate(lower)]
        )

    def times(self, z: Array) -> Array:
        coef = _widened(self.expand(z))

        def on_block(values: Array, weights: Array) -> Array:
            return ((values @ coef).T * weights) @ values

        return self.coordinates(self.basis.sum(on_block, self.X, self.weights)[: z.shape[1]].T)

    def project(self, Y: Array) -> Array:
        sums = self.basis.sum(lambda values, w, Y: (Y.T * w) @ values, self.X, self.weights, Y)
        return self.coordinates(sums.T)

    def left_out(self) -> Array:
        """The part of each row's k(x, x) that the features miss."""
        captured = self.basis.map(
            lambda values: jnp.square(self.coordinates(values.T)).sum(0), self.X
        )
        return self.basis.kernel.diagonal(self.X) - captured

    def coordinates(self, values: Array) -> Array:
        return values if self.whitener is None else self.whitener @ values

    def expand(self, z: Array) -> Array:
        return z if self.whitener is None else self.whitener.T @ z

    def loo_residuals(self, factor: Cholesky, Y: Array) -> Array:
        units = self.coordinates(jnp.eye(self.basis.size(self.X), dtype=Y.dtype))
        half, spread = together(factor.forward, self.project(Y), units)
        coef = self.expand(factor.backward(half))

        def on_block(values: Array, weights: Array, Y: Array) -> Array:
            leverage = weights * jnp.square(values @ spread.T).sum(1)
            return (jnp.sign(weights) / (1 - leverage))[:, None] * (Y - values @ coef)

        return self.basis.map(on_block, self.X, self.weights, Y)

    def row_weights(self, z: Array) -> Array:
        return self.weights[:, None] * self.basis.evaluate(self.expand(z), self.X)


def space_for(kernel: Kernel, X: Array, weights: Array, centres: Array | None = None) -> Space:
    """Nyström's space if there are centres, and otherwise the smaller of the exact ones."""
    if centres is None and (kernel.rank(X.shape[1]) or len(X)) >= len(X):
        return Dual.of(kernel, X, weights)
    return Primal.of(kernel, X, weights, centres)


def together(solve: Callable, first: Array, second: Array) -> list[Array]:
    """Solve for two sets of columns in one call.

    Under ``vmap`` on a CPU, two LAPACK calls that do not depend on each other can deadlock.
    """
    return jnp.split(solve(jnp.hstack([first, second])), [first.shape[1]], axis=1)


def stop_gradient(tree: Any) -> Any:
    """Also for a kernel that holds functions."""
    return jax.tree.map(lambda x: lax.stop_gradient(x) if eqx.is_array(x) else x, tree)


def _widened(coef: Array) -> Array:
    """With zeros up to eight columns, from where a CPU's matrix product is twice as fast."""
    if on_cpu() and 1 < coef.shape[1] < 8:
        return jnp.pad(coef, [(0, 0), (0, 8 - coef.shape[1])])
    return coef


def _whitener(matrix: Array) -> Array:
    """L⁻¹, after raising the diagonal by the least share that rounding calls for."""
    diagonal = jnp.diag(matrix)
    scale = jnp.sqrt(jnp.where(diagonal == 0, 1, diagonal))
    unit = matrix / scale / scale[:, None]

    def too_small(jitter: Array) -> Array:
        factor = Cholesky.of(lax.stop_gradient(unit), jitter / 2)
        return jnp.isnan(factor.tiles[0, -1, -1]) & (jitter < _LARGEST_JITTER)

    least = jnp.asarray(4 * len(matrix) * epsilon(matrix), matrix.dtype)
    jitter = lax.while_loop(too_small, lambda jitter: 10 * jitter, least)
    return Cholesky.of(unit, jitter).forward(jnp.diag(1 / scale))
