"""Certified decisions. No package offers them, so the peers are NumPy and SciPy.

A peer is written for its one loss, with derivatives by hand. SLSQP finds only a local worst case.
"""

from functools import partial

import numpy as np
from scipy import optimize, special

from benchmarks.harness import Case, timed

DRAWS = 100_000


def normal_estimates(seed, *, size, stderr=0.1):
    rng = np.random.default_rng(seed)
    return rng.normal(0, 0.5, size), np.cov(rng.normal(0, stderr, (size, 3 * size)))


def winner(data, device):
    import jaxstat

    return np.array([jaxstat.certify_winner(*data, device=device).critical_value])


def numpy_winner(data, *, paired):
    def critical(cov):
        stderr = np.sqrt(np.diag(cov))
        root = np.linalg.cholesky(cov / stderr / stderr[:, None])
        noise = np.random.default_rng(0).standard_normal((len(cov), DRAWS // (1 + paired)))
        draws = root @ noise
        maxima = np.r_[draws.max(0), -draws.min(0)] if paired else draws.max(0)
        return np.quantile(maxima, [0.95])

    return timed(critical, data[1])


def table_data(seed):
    rng = np.random.default_rng(seed)
    return rng.random((2000, 5000)), rng.random(5000) < 0.5


def table(data, device):
    import jaxstat

    return jaxstat.certify(*data, device=device).worst_case.to_numpy()


def numpy_table(data):
    return timed(lambda losses, inside: losses.compress(inside, 1).max(1), *data)


def radius(size):
    return np.sqrt(special.chdtri(size, 0.05))


def linear_data(seed):
    return *normal_estimates(seed, size=50), np.random.default_rng(seed).normal(size=(10_000, 50))


def linear(data, device):
    import jaxstat

    ellipsoid = jaxstat.Ellipsoid(*data[:2])
    return jaxstat.certify(
        lambda a, t: a @ t, ellipsoid, data[2], device=device
    ).worst_case.to_numpy()


def numpy_linear(data):
    def worst(centre, cov, slopes):
        return slopes @ centre + radius(len(cov)) * np.sqrt(((slopes @ cov) * slopes).sum(1))

    return timed(worst, *data)


def price_data(seed, *, rows, size, prices):
    """A logit for buying, whose first coefficient is the price's."""
    centre, cov = normal_estimates(seed, size=size, stderr=0.05)
    centre[0] = -1
    customers = np.random.default_rng(seed).normal(size=(rows, size - 1))
    return centre, cov, customers, prices and np.linspace(0.5, 3, prices)


def pricing(data, device):
    import jax

    import jaxstat

    centre, cov, customers, prices = data

    def loss(price, theta):
        return -price * jax.nn.sigmoid(price * theta[0] + customers @ theta[1:]).mean()

    actions = jaxstat.Box(0.5, 3) if prices is None else prices
    result = jaxstat.certify(loss, jaxstat.Ellipsoid(centre, cov), actions, device=device)
    return result.worst_case.to_numpy()


def scipy_pricing(data):
    centre, cov, customers, prices = data
    root = radius(len(cov)) * np.linalg.cholesky(cov)
    inside = {"type": "ineq", "fun": lambda u: 1 - u @ u, "jac": lambda u: -2 * u}

    def worst(price):
        design = np.c_[np.full(len(customers), price), customers]
        offset, slopes = design @ centre, design @ root

        def revenue(u):
            p = special.expit(offset + slopes @ u)
            return price * p.mean(), price * (p * (1 - p)) @ slopes / len(p)

        start = np.zeros(len(cov))
        options = {"method": "SLSQP", "constraints": inside, "tol": 1e-8}
        return -optimize.minimize(revenue, start, jac=True, **options).fun

    if prices is None:
        return timed(lambda: np.array([optimize.minimize_scalar(worst, bounds=(0.5, 3)).fun]))
    return timed(lambda: np.array([worst(price) for price in prices]))


def wave_data(seed):
    return np.random.default_rng(seed).normal(0, 3, (50, 2))


def waves(slopes, device):
    import jax.numpy as jnp

    import jaxstat

    def loss(action, theta):
        return jnp.sin(action @ theta) - ((theta - 0.3) ** 2).sum()

    box = jaxstat.Box([-1, -1], [1, 1])
    return jaxstat.certify(loss, box, slopes, device=device).worst_case.to_numpy()


def scipy_waves(slopes):
    """From the best point of a grid, since the loss has several peaks."""
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 101)] * 2)).reshape(2, -1)

    def worst(action):
        def gain(theta):
            value = ((theta - 0.3) ** 2).sum() - np.sin(action @ theta)
            return value, 2 * (theta - 0.3) - np.cos(action @ theta) * action

        start = grid[:, (np.sin(action @ grid) - ((grid - 0.3) ** 2).sum(0)).argmax()]
        return -optimize.minimize(gain, start, jac=True, bounds=[(-1, 1)] * 2).fun

    return timed(lambda: np.array([worst(action) for action in slopes]))


WINNER_PEERS = {
    "NumPy": partial(numpy_winner, paired=False),
    "NumPy, with antithetic draws": partial(numpy_winner, paired=True),
}
CASES = [
    *(
        Case(
            f"decisions-winner-{size}",
            f"the winner of {size} correlated estimates, with {DRAWS:,} draws",
            partial(normal_estimates, size=size),
            winner,
            WINNER_PEERS,
            tolerance=0.03,  # over four standard errors of the simulations
        )
        for size in (10, 200)
    ),
    Case(
        "decisions-table",
        "2,000 actions by 5,000 values",
        table_data,
        table,
        {"NumPy": numpy_table},
    ),
    Case(
        "decisions-linear",
        "a linear loss, 10,000 actions, an ellipsoid in 50 dimensions",
        linear_data,
        linear,
        {"the closed form in NumPy": numpy_linear},
    ),
    *(
        Case(
            f"decisions-{name}",
            f"logit revenue: n = {rows}, {prices or 'continuous'} prices, d = {size}",
            partial(price_data, rows=rows, size=size, prices=prices),
            pricing,
            {"SLSQP": scipy_pricing},
            tolerance=1e-5,
        )
        for name, rows, size, prices in [
            ("one-customer", 1, 10, 1000),
            ("market", 500, 6, 50),
            ("continuous", 500, 6, None),
        ]
    ),
    Case(
        "decisions-peaks",
        "a loss with several peaks, 50 actions, a box in 2 dimensions",
        wave_data,
        waves,
        {"a grid, then L-BFGS-B": scipy_waves},
        tolerance=1e-5,
    ),
]
