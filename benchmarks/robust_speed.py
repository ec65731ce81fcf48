"""Maximin regression and Group DRO, from arrays to the answer."""

from functools import partial

import numpy as np

from benchmarks.cgdro_speed import simulate as simulate_classes
from benchmarks.harness import Case, timed


def simulate(seed, *, sources, rows, target_rows, columns):
    """Linear sources with coefficients from N(0.2, 0.3²), and a target shifted by 0.1."""
    rng = np.random.default_rng(seed)
    coef = rng.normal(0.2, 0.3, (sources, columns))
    X, site = rng.standard_normal((sources * rows, columns)), np.repeat(np.arange(sources), rows)
    y = rng.normal((coef[site] * X).sum(1))
    return {"X": X, "y": y, "sources": site, "X_target": rng.normal(0.1, 1, (target_rows, columns))}


def maximin(data, device):
    from jaxstat import MaximinRegression

    model = MaximinRegression(device=device, progress=False).fit(**data)
    return model.infer(500).conf_int().to_numpy().T


def default_noise(n_sources, n_draws=500):
    """The normal draws of jaxstat's default seed, so that the peer can use the same."""
    import jax

    from jaxstat import engine

    draw = partial(jax.random.normal, shape=(n_sources * (n_sources + 1) // 2,), dtype="float32")
    return np.array(engine.draws(draw, jax.random.key(0), np.arange(n_draws)), float)


def by_slsqp(gram, start):
    from scipy.optimize import minimize

    ones = np.ones(len(gram))
    total = {"type": "eq", "fun": lambda q: q.sum() - 1, "jac": lambda q: ones}
    return minimize(
        lambda q: (q @ gram @ q, 2 * gram @ q),
        start,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(gram),
        constraints=total,
        options={"ftol": 1e-10},
    ).x


def by_nnls(gram, _):
    """The programme has no linear term, so it is non-negative least squares, rescaled."""
    from scipy.optimize import nnls

    root = np.linalg.cholesky(gram + 1).T
    q = nnls(root, np.linalg.solve(root.T, np.ones(len(gram))))[0]
    return q / q.sum()


def plain_maximin(X, y, sources, X_target, noise, solve):
    """The (2, d) ends of the 95% intervals in plain NumPy, with one programme per draw."""
    from scipy.special import ndtri

    X, X_target = (np.column_stack([np.ones(len(rows)), rows]) for rows in (X, X_target))
    L, scale, coef, cov = sources.max() + 1, y.std(), [], []
    for source in range(L):
        rows, outcome = X[sources == source], y[sources == source] / scale
        inverse = np.linalg.inv(rows.T @ rows)
        coef.append(inverse @ (outcome @ rows))
        hat = rows @ inverse
        terms = hat * ((outcome - rows @ coef[-1]) / (1 - (hat * rows).sum(1)))[:, None]
        cov.append(terms.T @ terms)
    coef, (first, second) = np.array(coef), np.triu_indices(L)
    fitted = X_target @ coef.T
    gram, loadings = fitted.T @ fitted / len(fitted), fitted.T @ X_target / len(fitted)
    V = np.atleast_2d(np.cov((fitted[:, first] * fitted[:, second]).T, bias=True)) / len(fitted)
    for source in range(L):
        J = (first == source)[:, None] * loadings[second]
        J += (second == source)[:, None] * loadings[first]
        V += J @ cov[source] @ J.T
    V += max(0.2 * V.diagonal().max(), 1 / np.bincount(sources).min()) * np.eye(len(V))

    errors = noise @ np.linalg.cholesky(V).T
    kept = (np.abs(errors) / np.sqrt(V.diagonal())).max(1) <= -1.1 * ndtri(0.01 / (L * (L + 1)))
    moves = np.zeros((kept.sum(), L, L))
    moves[:, first, second] = moves[:, second, first] = errors[kept]
    values, vectors = np.linalg.eigh(gram + moves)
    drawn = vectors * np.maximum(values, 1e-12)[:, None] @ vectors.mT
    start = solve(gram, np.full(L, 1 / L))
    weights = np.array([start, *(solve(one, start) for one in drawn)])
    centres, reach = weights @ coef, ndtri(0.98) * np.sqrt(weights**2 @ np.einsum("ldd->ld", cov))
    return scale * np.array([(centres - reach).min(0), (centres + reach).max(0)])


def maximin_peer(data, *, solve):
    return timed(plain_maximin, *data.values(), default_noise(data["sources"].max() + 1), solve)


def group_dro(data, device):
    from jaxstat import GroupDRO

    return GroupDRO(device=device).fit(**data).params_


def plain_group_dro(X, y, sources, **_):
    """The least t with every source's log loss at most t, by SLSQP with exact gradients."""
    from scipy.optimize import minimize
    from scipy.special import expit

    X = np.column_stack([np.ones(len(X)), X])
    parts = [(X[sources == source], y[sources == source]) for source in np.unique(sources)]

    def slack(z):
        scores = [rows @ z[1:] for rows, _ in parts]
        pairs = zip(scores, parts, strict=True)
        return z[0] - np.array([(np.logaddexp(0, s) - y * s).mean() for s, (_, y) in pairs])

    def slopes(z):
        return np.array([[1, *((y - expit(rows @ z[1:])) @ rows / len(y))] for rows, y in parts])

    first = np.eye(X.shape[1] + 1)[0]
    limits = {"type": "ineq", "fun": slack, "jac": slopes}
    options = {"method": "SLSQP", "constraints": limits, "options": {"ftol": 1e-12}}
    return minimize(lambda z: (z[0], first), first, jac=True, **options).x[1:]


def group_peer(data):
    return timed(plain_group_dro, **data)


def maximin_case(name, **sizes):
    peers = {"SLSQP loop": by_slsqp, "NNLS loop": by_nnls}
    return Case(
        name,
        "{sources} sources of {rows:,} rows, {target_rows:,} target rows, {columns} columns, "
        "500 draws".format(**sizes),
        partial(simulate, **sizes),
        maximin,
        {peer: partial(maximin_peer, solve=solve) for peer, solve in peers.items()},
        tolerance=1e-3,
    )


CASES = [
    maximin_case("maximin-typical", sources=4, rows=1000, target_rows=2000, columns=10),
    maximin_case("maximin-small", sources=2, rows=100, target_rows=200, columns=5),
    maximin_case("maximin-many", sources=10, rows=500, target_rows=2000, columns=20),
    maximin_case("maximin-large", sources=5, rows=100_000, target_rows=500_000, columns=20),
    Case(
        "group-dro",
        "GroupDRO: a logit fit to 5 sources of 20,000 rows and 20 columns",
        partial(
            simulate_classes,
            sources=5,
            rows=20_000,
            target_rows=1,
            columns=20,
            classes=2,
            shared=0.2,
        ),
        group_dro,
        {"SLSQP": group_peer},
        tolerance=1e-4,
    ),
]
