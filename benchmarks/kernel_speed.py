"""Kernel ridge regression, exact, tuned and of low rank, and simulated forecasts."""

from functools import partial

import numpy as np

from benchmarks.harness import Case, timed

ALPHAS = np.logspace(-4, 2, 20)


def simulate(seed, *, rows, columns, test_rows=200):
    """X and three targets, for training and then for testing."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows + test_rows, columns))
    signals = np.sin(X[:, 0]) + X[:, 1] * X[:, -1] / 2, np.tanh(X.mean(1) * 2), np.cos(X[:, -1])
    Y = np.column_stack(signals) + 0.3 * rng.standard_normal((len(X), 3))
    return X[:rows], Y[:rows], X[rows:], Y[rows:]


def predictions(data, device, **options):
    import jaxstat

    model = jaxstat.KernelRidge(device=device, progress=False, **options)
    return model.fit(*data[:2]).predict(data[2])


def scikit_learn_exact(data):
    from sklearn.kernel_ridge import KernelRidge

    return timed(lambda: KernelRidge(kernel="rbf", alpha=1).fit(*data[:2]).predict(data[2]))


def log_error(predicted, data):
    """Per target, so that a tolerance of 0.02 is 2% of the mean squared test error."""
    return np.log(np.mean((predicted - data[3]) ** 2, axis=0))


def tuned_error(data, device, *, cv):
    return log_error(predictions(data, device, alphas=ALPHAS, cv=cv), data)


def himalaya_error(data, *, dtype):
    """Its default of five folds, with the NumPy backend. Float32 is its fastest setting."""
    from himalaya.kernel_ridge import KernelRidgeCV

    X, Y, X_test = (array.astype(dtype) for array in data[:3])
    model = KernelRidgeCV(ALPHAS, kernel="rbf", warn=False)
    predicted, seconds = timed(lambda: model.fit(X, Y).predict(X_test))
    return log_error(predicted, data), seconds


def scikit_learn_nystroem(data, *, n_centres):
    """On jaxstat's centres. Transforming in chunks is faster than at once, in half the memory."""
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge

    from jaxstat.frontend.runtime import as_key
    from jaxstat.kernel.estimator.solvers import centre_rows

    X, Y, X_test, _ = data
    centres = X[centre_rows(as_key(0), len(X), n_centres)]

    def run():
        mapping = Nystroem(n_components=n_centres).fit(centres)
        features = np.empty((len(X), n_centres))
        for start in range(0, len(X), 4000):
            features[start : start + 4000] = mapping.transform(X[start : start + 4000])
        ridge = Ridge(1, fit_intercept=False, copy_X=False, solver="cholesky").fit(features, Y)
        return ridge.predict(mapping.transform(X_test))

    return timed(run)


def fitted_autoregression(seed, *, length, steps, n_paths):
    """A fitted model, and for the peers the same function and the same shocks as arrays.

    Without a baseline ours runs the same program, on zeros, and the peers need none.
    """
    import jax
    from sklearn.kernel_ridge import KernelRidge

    import jaxstat
    from jaxstat import engine
    from jaxstat.kernel import designs
    from jaxstat.kernel.autoregression import resample

    series = designs.coupled().sample(length, seed)
    series = (series - series.mean(0)) / series.std(0)
    model = jaxstat.KernelVAR(baseline=False, gamma=0.2, alpha=0.05, progress=False).fit(series)
    coef = KernelRidge(kernel="rbf", gamma=0.2, alpha=0.05).fit(series[:-1], series[1:]).dual_coef_
    residuals = model.loo_residuals().to_numpy()
    numbers = np.arange(len(residuals))
    drawn = engine.draws(
        lambda key: resample(jax.random.split(key)[0], numbers, steps),
        jax.random.key(0),
        np.arange(n_paths),
    )
    return model, series, coef, (residuals - residuals.mean(0))[np.asarray(drawn)]


def forecast(data, device):
    model, _, _, shocks = data
    return model.forecast(shocks.shape[1], n_paths=len(shocks)).to_numpy()


def numpy_forecast(data, *, batched):
    """Plain NumPy, with the shocks already drawn, and all that is fixed taken out of the loop."""
    _, series, coef, shocks = data
    centres = np.ascontiguousarray(0.4 * series[:-1].T)
    weighted = np.exp(-0.2 * (series[:-1] ** 2).sum(1))[:, None] * coef

    def run_paths(shocks):
        paths = np.empty_like(shocks)
        state = series[-1]
        for step in range(shocks.shape[-2]):
            fit = np.exp(state @ centres) @ weighted * np.exp(-0.2 * (state**2).sum(-1))[..., None]
            paths[..., step, :] = state = fit + shocks[..., step, :]
        return paths

    def run():
        paths = run_paths(shocks) if batched else np.array([run_paths(one) for one in shocks])
        return np.hstack([paths.mean(0), *np.quantile(paths, [0.025, 0.975], axis=0)])

    return timed(run)


def exact(name, rows, columns, rounds=5):
    return Case(
        name,
        f"an exact fit, {rows:,} rows, {columns} columns, 3 targets",
        partial(simulate, rows=rows, columns=columns),
        partial(predictions, alpha=1),
        {"scikit-learn": scikit_learn_exact},
        tolerance=1e-8,
        rounds=rounds,
    )


def tuned(name, rows, columns, rounds=2, cv=None):
    rule = f"{cv} folds" if cv else "leave-one-out"
    return Case(
        name,
        f"20 penalties by {rule}, {rows:,} rows, {columns} columns, 3 targets",
        partial(simulate, rows=rows, columns=columns, test_rows=2000),
        partial(tuned_error, cv=cv),
        {
            "himalaya": partial(himalaya_error, dtype=np.float64),
            "himalaya in float32": partial(himalaya_error, dtype=np.float32),
        },
        tolerance=0.02,
        rounds=rounds,
    )


def low_rank(name, solver, rows, n_centres, rounds):
    return Case(
        name,
        f'solver="{solver}", {rows:,} rows, 6 columns, 3 targets, {n_centres:,} centres',
        partial(simulate, rows=rows, columns=6),
        partial(predictions, alpha=1, solver=solver, n_centres=n_centres),
        {"scikit-learn": partial(scikit_learn_nystroem, n_centres=n_centres)},
        tolerance=1e-4,
        rounds=rounds,
    )


CASES = [
    exact("kernel-exact-5000", 5000, 6),
    exact("kernel-exact-300", 300, 6),
    exact("kernel-exact-wide", 12_000, 100, rounds=2),
    tuned("kernel-tuned-3-columns", 3000, 3),
    tuned("kernel-tuned-6-columns", 3000, 6),
    # With few rows, leave-one-out and five folds can choose differently, so both sides use folds.
    tuned("kernel-tuned-small", 500, 3, rounds=5, cv=5),
    low_rank("kernel-nystrom-million", "nystrom", 1_000_000, 1000, rounds=1),
    low_rank("kernel-nystrom-small", "nystrom", 20_000, 200, rounds=5),
    low_rank("kernel-falkon", "falkon", 50_000, 3000, rounds=1),
    Case(
        "kernel-forecast",
        "1,000 paths of 20 steps, from a fit to 500 rows of 2 variables",
        partial(fitted_autoregression, length=500, steps=20, n_paths=1000),
        forecast,
        {
            "a NumPy loop over paths": partial(numpy_forecast, batched=False),
            "batched NumPy": partial(numpy_forecast, batched=True),
        },
        rounds=11,
    ),
]
