"""Shared by the tests. Most use these few shapes, because each new one compiles for seconds."""

import subprocess
import sys

import jax
import numpy as np

from jaxstat.dro import designs

BINARY = designs.logit(
    [[1, 0, 0.5], [0.1, 1, 0.5], [1, 0.9, 0.2]], n=200, n_target=300, fit_intercept=True
)
THREE_CLASSES = designs.logit(
    [[[1, 0], [0, 0.5]], [[0.2, 0.8], [0.7, 0.6]]], n=300, n_target=300, fit_intercept=True
)


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def assert_derivative(function, x, step=1e-5, rtol=1e-5):
    """Forward and reverse mode both match a central difference in a random direction."""
    direction = np.random.default_rng(0).standard_normal(np.shape(x))
    expected = (function(x + step * direction) - function(x - step * direction)) / (2 * step)
    assert np.abs(expected).max() > 1e-4
    atol = rtol * np.abs(expected).max()
    np.testing.assert_allclose(jax.jvp(function, (x,), (direction,))[1], expected, atol=atol)
    gradient = jax.grad(lambda x: function(x).sum())(x)
    np.testing.assert_allclose((gradient * direction).sum(), expected.sum(), atol=10 * atol)


def run_python(*arguments):
    """What a new interpreter prints."""
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
