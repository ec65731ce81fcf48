"""A ridge logit for the propensities, which treats all arms alike and forms no Hessian.

With 16 arms and 500 columns the Hessian would have 64 million entries, so Newton's steps come from
conjugate gradients.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.sparse.linalg import cg

from jaxstat.engine.precision import epsilon
from jaxstat.engine.solve import Step, descend
from jaxstat.engine.status import status_of

_TOLERANCE = 1e-3  # in log likelihood


def ridge_logit(
    init: Array, X: Array, arms: Array, weights: Array, variance: Array
) -> tuple[Array, Array]:
    """The posterior mode under N(0, ``variance``) slopes, and its probabilities, (rows, arms).

    Coefficients are (arms, columns). The first column of ``X`` is the intercept's, and is free.
    """
    precision = (jnp.arange(X.shape[1]) > 0) / variance
    own = (jnp.arange(len(init))[:, None] == arms).astype(X.dtype)

    def propose(flat: Array) -> Step:
        coef = flat.reshape(init.shape)
        logs = jax.nn.log_softmax(coef @ X.T, 0)
        chances = jnp.exp(logs)
        value = (precision * coef**2).sum() / 2 - (weights * own * logs).sum()
        gradient = (weights * (chances - own)) @ X + precision * coef

        def curvature(move: Array) -> Array:
            change = chances * (move @ X.T)
            change -= chances * change.sum(0)
            # The last term pins the sum over the arms, which the likelihood leaves free.
            return (weights * change) @ X + precision * move + move.mean(0)

        direction = cg(curvature, -gradient, tol=0.03, maxiter=50)[0]
        gain = -(gradient * direction).sum() / 2
        status = status_of(gain <= _TOLERANCE + epsilon(X) * value, ~jnp.isfinite(gain))
        return Step(value, direction.ravel(), gain, jnp.ones_like(gain), status)

    coef = descend(propose, init.ravel(), 50)[0].params.reshape(init.shape)
    return coef, jax.nn.softmax(coef @ X.T, 0).T
