"""CG-DRO: ``fit`` plus ``infer``, from arrays to the table of intervals."""

import time
from functools import partial

import numpy as np

from benchmarks.harness import Case, timed


def simulate(seed, *, sources, rows, target_rows, columns, classes, shared=0):
    """Logit sources with coefficients from N(shared, 0.3²), and a target shifted by 0.1."""
    rng = np.random.default_rng(seed)
    coef = rng.normal(shared, 0.3, (sources, classes - 1, columns))
    X, site = rng.standard_normal((sources * rows, columns)), np.repeat(np.arange(sources), rows)
    scores = np.pad(np.einsum("nkd,nd->nk", coef[site], X), [(0, 0), (1, 0)])
    y = (scores + rng.gumbel(size=scores.shape)).argmax(1)
    return {"X": X, "y": y, "sources": site, "X_target": rng.normal(0.1, 1, (target_rows, columns))}


def ours(data, device, *, n_draws):
    from jaxstat import CGDRO

    table = (
        CGDRO(device=device, progress=False)
        .fit(**data)
        .infer(n_draws, method="perturbation")
        .summary()
        .to_frame()
    )
    return table[["estimate", "lower", "upper"]].to_numpy().T


def first_draws(data, device, *, n_draws):
    """The job of ``ours``, answering with draws, of which a CPU can afford to check the first."""
    from jaxstat import CGDRO

    result = CGDRO(device=device, progress=False).fit(**data).infer(n_draws, method="perturbation")
    result.summary()
    return result.draws.to_numpy()[:32]


def randomness(data, n_repeats, n_draws):
    """The folds and normal draws of jaxstat's default seeds, so that the peer can use the same."""
    import jax

    from jaxstat import engine
    from jaxstat.dro.cross_fitting import deal_folds

    key, y, sources = jax.random.key(0), data["y"], data["sources"]
    L, p = int(sources.max()) + 1, y.max() * (data["X"].shape[1] + 1)
    splits = [
        deal_folds(key, np.int32(r), sources, y, np.ones(len(y)), L, 5).fold
        for r in range(n_repeats)
    ]
    noise = engine.draws(
        lambda key: jax.random.normal(key, (L, p), "float32"), key, np.arange(n_draws)
    )
    return np.array(splits), np.array(noise, float)


def peer(data, *, n_draws, n_timed):
    """If fewer draws are timed than asked for, their time is scaled and only estimates compared."""
    from benchmarks.cgdro_peer import analyse
    from jaxstat import CGDRO

    splits, noise = randomness(data, CGDRO().fit(**data).n_repeats_, n_timed)
    clock = []

    def timed_noise():
        clock.append(time.perf_counter())
        yield from noise
        clock.append(time.perf_counter())

    answer, seconds = timed(analyse, *data.values(), splits, timed_noise())
    answer = np.array(answer)
    if n_timed < n_draws:
        answer[1:] = np.nan
    return answer, seconds + (clock[1] - clock[0]) * (n_draws / n_timed - 1)


def case(name, n_draws=500, n_timed=None, rounds=5, **shape):
    label = "scikit-learn, SciPy and NumPy" + (f" (scaled from {n_timed} draws)" if n_timed else "")
    return Case(
        name,
        "{sources} sources of {rows:,} rows, {target_rows:,} target rows, {columns} columns, "
        "{classes} classes, ".format(**shape)
        + f"{n_draws:,} draws",
        partial(simulate, **shape),
        partial(ours, n_draws=n_draws),
        {label: partial(peer, n_draws=n_draws, n_timed=n_timed or n_draws)},
        tolerance=2e-3,  # scikit-learn stops its nuisance fits at a gradient of 1e-4
        rounds=rounds,
    )


def fitted(seed):
    from jaxstat import CGDRO

    shape = {"sources": 5, "rows": 2000, "target_rows": 20_000, "columns": 20, "classes": 3}
    return CGDRO(progress=False).fit(**simulate(seed, **shape))


def table(model, device=None, *, method, p_values):
    """The two methods' intervals differ, so only the estimates are compared."""
    result = model.set_params(device=device or model.device).infer(method=method)
    result.test() if p_values else result.conf_int()
    return model.params_


def profile_case(name, p_values):
    return Case(
        name,
        f"profile intervals {'and p-values ' * p_values}for the 42 coefficients of cgdro-standard",
        fitted,
        partial(table, method="profile", p_values=p_values),
        {"the union": partial(timed, partial(table, method="perturbation", p_values=p_values))},
    )


CASES = [
    profile_case("cgdro-profile-intervals", False),
    profile_case("cgdro-profile-tests", True),
    case(
        "cgdro-standard", rounds=7, sources=5, rows=2000, target_rows=20_000, columns=20, classes=3
    ),
    case("cgdro-small", sources=2, rows=100, target_rows=200, columns=5, classes=2),
    # Twenty sources around 0 would put θ at 0, where the weights are not unique and solvers differ.
    case(
        "cgdro-many-sources",
        shared=0.5,
        sources=20,
        rows=300,
        target_rows=3000,
        columns=8,
        classes=2,
    ),
    case(
        "cgdro-large",
        n_timed=20,
        rounds=1,
        sources=5,
        rows=2000,
        target_rows=1_000_000,
        columns=20,
        classes=3,
    ),
    Case(
        "cgdro-gpu",
        "5 sources of 20,000 rows, 1,000,000 target rows, 50 columns, 3 classes, 10,000 draws",
        partial(simulate, sources=5, rows=20_000, target_rows=1_000_000, columns=50, classes=3),
        partial(first_draws, n_draws=10_000),
        tolerance=1e-4,
        rounds=1,
        gpu_sized=True,
        cpu_part=partial(first_draws, device="cpu", n_draws=32),
    ),
]
