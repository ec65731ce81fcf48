"""The union of the draws' intervals.

These functions take NumPy or JAX arrays alike: the front end then compiles nothing for a new
contrast. Levels are Python numbers.
"""

from statistics import NormalDist

from jax import Array

from jaxstat.dro.perturbation import Perturbations
from jaxstat.engine.arrays import namespace
from jaxstat.engine.precision import full_precision
from jaxstat.engine.status import Status

FILTER_SLACK = 1.1  # the paper's 1 + η₀


@full_precision
def union(
    draws: Perturbations,
    contrasts: Array | None = None,
    *,
    alpha: float = 0.05,
    alpha0: float = 0.01,
) -> tuple[Array, Array]:
    """The ends of the 1 − alpha confidence set of each contrast c'θ.

    ``contrasts`` is (m, p), and by default picks each coefficient. ``alpha0`` is the share of the
    level spent on the filter. Both ends are infinite if a kept draw has no finite solution.
    """
    xp = namespace(draws.theta)
    if contrasts is None:
        contrasts = xp.eye(draws.theta.shape[1], dtype=draws.theta.dtype)
    stderr = xp.sqrt(covariances(draws, contrasts[:, None])[..., 0, 0])
    return hull(*pieces(draws, draws.theta @ contrasts.T, stderr, alpha, alpha0))


def hull(lower: Array, upper: Array) -> tuple[Array, Array]:
    """Of the (M, m) pieces."""
    # By index: the derivative of min looks for an equal value, which XLA may recompute differently.
    columns = namespace(lower).arange(lower.shape[1])
    return lower[lower.argmin(0), columns], upper[upper.argmax(0), columns]


def covariances(draws: Perturbations, contrasts: Array) -> Array:
    """(M, m, q, q): each draw's covariance, at its fixed weights, of m sets of q contrasts."""
    xp = namespace(draws.theta)
    (m, q, p), L = contrasts.shape, draws.gamma.shape[1]
    half = (contrasts.reshape(-1, p) @ draws.covariance.reshape(-1, p).T).reshape(m, q, L, p, L)
    blocks = xp.moveaxis(half, 3, 4).reshape(m, q * L * L, p) @ xp.moveaxis(contrasts, 1, 2)
    blocks = xp.moveaxis(blocks.reshape(m, q, L * L, q), 2, 0).reshape(L * L, -1)
    products = (draws.gamma[:, :, None] * draws.gamma[:, None]).reshape(-1, L * L)
    return (products @ blocks).reshape(-1, m, q, q)


def pieces(
    draws: Perturbations, centres: Array, stderr: Array, alpha: float, alpha0: float, tails: int = 2
) -> tuple[Array, Array]:
    """(M, m) ends of each draw's interval: empty if filtered out, unbounded if it failed."""
    xp = namespace(draws.theta)
    alpha0 = filter_level(alpha, alpha0)
    reach = -NormalDist().inv_cdf((alpha - alpha0) / tails) * stderr
    solved = (draws.status == Status.CONVERGED.value)[:, None]
    lower = xp.where(solved, centres - reach, -xp.inf)
    upper = xp.where(solved, centres + reach, xp.inf)
    keep = kept(draws, alpha0)[:, None]
    return xp.where(keep, lower, xp.inf), xp.where(keep, upper, -xp.inf)


def filter_level(alpha: float, alpha0: float) -> float:
    """The filter's share of the level. Capping it at a fifth keeps the sets nested in alpha."""
    return min(alpha0, alpha / 5)


def kept(draws: Perturbations, alpha0: float) -> Array:
    """(M,): whether a draw's moments all lie inside their Bonferroni band."""
    limit = (
        -FILTER_SLACK * NormalDist().inv_cdf(alpha0 / draws.n_moments) if alpha0 else float("inf")
    )
    return draws.deviation <= limit
