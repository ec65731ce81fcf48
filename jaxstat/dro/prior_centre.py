"""The mixture of the sources that best explains a few labelled target rows."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.engine.precision import epsilon, full_precision
from jaxstat.engine.rows import shares
from jaxstat.engine.simplex import simplex_qp
from jaxstat.engine.solve import Solution, Step, descend
from jaxstat.engine.status import status_of


@jax.jit
@full_precision
def likeliest_mixture(chances: Array, weights: Array | None = None) -> Solution:
    """Maximise Σ w log(chances @ γ), where (rows, L) ``chances`` are of each row's own label."""
    chances, weights = jnp.maximum(chances, epsilon(chances) ** 0.5), shares(weights, chances)

    def propose(gamma: Array) -> Step:
        mixed = chances @ gamma
        ratios = chances / mixed[:, None]
        slope, hessian = -weights @ ratios, (ratios.T * weights) @ ratios
        step = simplex_qp(hessian, slope - hessian @ gamma).params - gamma
        gain = -slope @ step - step @ hessian @ step / 2
        status = status_of(gain <= epsilon(gamma) ** 0.75)
        return Step(-weights @ jnp.log(mixed), step, gain, jnp.ones_like(gain), status)

    return descend(propose, shares(None, chances.T), 200)[0]
