"""The adaptive interval, against an integer programme for each draw, and at larger sizes."""

from functools import partial

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from benchmarks.harness import Case, timed

N_DRAWS, N_TIMED = 999, 20


def resample_counts(n, n_draws, seed=0):
    """The counts that jaxstat draws, so that both sides solve the same problems."""
    import jax

    from jaxstat import engine
    from jaxstat.engine.resampling import multinomial_counts

    draw = partial(engine.draws, lambda key: multinomial_counts(key, n, n))
    return np.array(jax.jit(draw)(jax.random.key(seed), np.arange(n_draws)), float)


def pretest(X, y, counts):
    """One draw in NumPy: each row's error under the least-squares refit, and whether it is near."""
    n = len(y)
    bread = np.linalg.pinv((X.T * counts) @ X / n, rcond=1e-12)
    scores = X @ (bread @ (X.T @ (counts * y) / n))
    cov = bread @ ((X.T * counts * (y - scores) ** 2) @ X / n) @ bread
    near = scores**2 <= max(n**-0.5, 7.8794386 / n) * ((X @ cov) * X).sum(1) + 1e-20
    return (scores >= -1e-10) != (y > 0), near


def milp_most(Z, weights, margin=1e-4):
    """The greatest Σ weights·[z'u < 0], over rules that keep a margin from every row."""
    Z, weights = Z[weights != 0], weights[weights != 0]
    m, p = Z.shape
    if m == 0:
        return 0
    matrix = np.c_[Z / np.abs(Z).sum(1, keepdims=True), (1 + margin) * np.eye(m)]
    solution = milp(
        np.r_[np.zeros(p), -weights],
        constraints=LinearConstraint(matrix, margin, 1),
        integrality=np.r_[np.zeros(p), np.ones(m)],
        bounds=Bounds(np.r_[-np.ones(p), np.zeros(m)], 1),
    )
    return round(-solution.fun)


def milp_draw(X, y, counts):
    """The excess, and its least and greatest. By symmetry, one programme gives both bounds."""
    errors, near = pretest(X, y, counts)
    change = counts - 1
    far, most = change[~near] @ errors[~near], milp_most((X.T * y).T[near], change[near])
    return change @ errors, far + change[near].sum() - most, far + most


def with_intercept(X):
    return np.c_[np.ones(len(X)), (X - X.mean(0)) / X.std(0)]


def milp_loop(data):
    """A few draws, with their time scaled to all."""
    X, y = with_intercept(data[0]), data[1]
    counts = resample_counts(len(y), N_TIMED)
    solved, seconds = timed(lambda: [milp_draw(X, y, one) for one in counts])
    answer = np.full((N_DRAWS, 3), np.nan)
    answer[:N_TIMED] = solved
    return answer, seconds * N_DRAWS / N_TIMED


def simulate(seed, *, design, **options):
    from jaxstat.error_rate import designs

    return getattr(designs, design)(**options).sample(seed)


def each_draw(data, device, **options):
    import jaxstat

    result = jaxstat.error_interval(*data, device=device, progress=False, **options)
    return result.draws.to_numpy() * result.n_rows


def numpy_loop(data):
    """The percentile bootstrap of least squares, with no pretest. It too is scaled from a few."""
    X, y, rng = with_intercept(data[0]), data[1], np.random.default_rng(0)
    n = len(y)

    def excess(counts):
        weighted = X.T * counts
        scores = X @ np.linalg.solve(weighted @ X, weighted @ y)
        return (counts - 1) @ ((scores >= -1e-10) != (y > 0))

    counts = resample_counts(n, N_TIMED)
    solved, seconds = timed(lambda: [excess(one) for one in counts])
    _, drawing = timed(lambda: [np.bincount(rng.integers(n, size=n), minlength=n) for _ in counts])
    answer = np.full((N_DRAWS, 1), np.nan)
    answer[:N_TIMED, 0] = solved
    return answer, (seconds + drawing) * N_DRAWS / N_TIMED


def case(name, description, design, *, peers=None, rounds=2, **options):
    data, ours = partial(simulate, **design), partial(each_draw, **options)
    return Case(f"error-rate-{name}", description, data, ours, peers or {}, rounds=rounds)


def quadratic(n):
    return {"design": "quadratic", "n": n}


def gaussian(n, n_features):
    return {"design": "gaussian", "n": n, "n_features": n_features}


MILP, LOOP = {"SciPy's milp for each draw": milp_loop}, {"a NumPy loop": numpy_loop}
CASES = [
    case("exact", "100 × 2, 999 draws", quadratic(100), peers=MILP, rounds=5),
    case("tiny", "30 × 2", quadratic(30), peers=MILP, rounds=5),
    case("medium", "5,000 × 2, exact", quadratic(5000)),
    case("wide", "1,000 × 20, circle search", gaussian(1000, 20)),
    case("logistic", "10,000 × 20, logistic loss", gaussian(10_000, 20), loss="logistic"),
    case("long", "100,000 × 2", quadratic(100_000), rounds=1),
    case("large", "100,000 × 20", gaussian(100_000, 20), rounds=1),
    case("percentile", "10,000 × 20", gaussian(10_000, 20), peers=LOOP, method="percentile"),
]
