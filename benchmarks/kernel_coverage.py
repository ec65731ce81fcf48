"""Kernel methods: error rates, and the coverage of bands, forecasts and impulse responses."""

import numpy as np
import pandas as pd


def holds(table, truth):
    return (table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy())


def error_rates(n_replications, device):
    """RMSE against the true function at 5,000 fresh states, in a tenth of the replications."""
    import jaxstat as js
    from jaxstat.kernel import designs

    design = designs.coupled()
    fresh = design.sample(5001, 10**6)
    truth = design.function(fresh[:-1])
    settings = {
        "defaults": {},
        "median length scale, leave-one-out": {"scales": [1], "validation": "loo"},
        "linear": {"kernel": "linear", "alpha": 1e-8},
    }
    lengths = [125, 250, 500, 1000]
    rows = {}
    for name, options in settings.items():
        model = js.KernelVAR(device=device, progress=False, **options)
        errors = [
            np.mean(
                [
                    np.mean((model.fit(design.sample(T, seed)).predict(fresh) - truth) ** 2) ** 0.5
                    for seed in range(max(1, n_replications // 10))
                ]
            )
            for T in lengths
        ]
        rows[name] = [*errors, np.polyfit(np.log(lengths), np.log(errors), 1)[0]]
    return pd.DataFrame(rows, [*lengths, "log-log slope"]).T.round(3).to_string()


def bands(n_replications, device):
    """95% bands for the true function, with the penalty tuned on the same data."""
    import jaxstat as js
    from jaxstat.kernel import designs

    cases = {
        "wave, n = 100": (designs.wave(100), {}),
        "wave, n = 300": (designs.wave(), {}),
        "kink, n = 300": (designs.kink(), {}),
        "kink, n = 300, Matérn": (designs.kink(), {"kernel": "matern"}),
        "surface, n = 300": (designs.surface(300), {}),
        "surface, n = 2,000, Nyström": (designs.surface(2000), {"n_centres": 256}),
    }
    rows = {}
    for name, (design, options) in cases.items():
        model = js.KernelRidge(device=device, progress=False, **options)
        results = {True: [], False: []}
        for seed in range(n_replications):
            model.fit(**design.sample(seed))
            for debias, found in results.items():
                band = model.bootstrap(design.points, 512, debias=debias, random_state=seed)
                each = band.conf_int()
                jointly = band.conf_int(simultaneous=True)
                width = (each["upper"] - each["lower"]).mean()
                found.append(
                    [*holds(each, design.truth), holds(jointly, design.truth).all(), width]
                )
        for debias, found in results.items():
            *by_point, jointly, width = np.mean(found, axis=0)
            rows[name, f"debias={debias}"] = np.mean(by_point), min(by_point), jointly, width
    columns = ["pointwise", "worst point", "simultaneous", "length"]
    return pd.DataFrame(rows, columns).T.round(3).to_string()


def forecasts(n_replications, device):
    """The share of true futures in 90% intervals, by horizon, in a fifth of the replications."""
    import jaxstat as js
    from jaxstat.kernel import designs

    design = designs.coupled()
    rows = {}
    for T in 125, 500:
        shares = {False: [], True: []}
        for seed in range(max(2, n_replications // 5)):
            series = design.sample(T, seed)
            model = js.KernelVAR(device=device, progress=False).fit(series)
            futures = design.paths(series[-1], 5, 2000, 10**6 + seed)
            for refit, found in shares.items():
                table = model.forecast(5, alpha=0.1, refit=refit, random_state=seed)
                found.append(holds(table, futures).mean((0, 2)))
        for refit, found in shares.items():
            error = np.std(found, axis=0).max() / np.sqrt(len(found))
            rows[f"T = {T}", f"refit={refit}"] = *np.mean(found, axis=0), error
    return pd.DataFrame(rows, [*range(1, 6), "mc_error"]).T.round(3).to_string()


def responses(n_replications, device):
    """95% intervals for the effect of 0.3 on the first variable, in 2/5 of the replications."""
    import jaxstat as js
    from jaxstat.kernel import designs

    design = designs.coupled()
    impulse = np.array([0.3, 0])
    rows = {}
    for T in 125, 300:
        results = {1000: [], 10_000: []}
        for seed in range(max(1, 2 * n_replications // 5)):
            series = design.sample(T, seed)
            model = js.KernelVAR(device=device, progress=False).fit(series)
            first = design.paths(series[-1], 1, 20_000, 10**6 + seed)[:, 0]
            shocked, plain = (design.paths(x, 4, len(x), 0) for x in (first + impulse, first))
            truth = (shocked - plain).mean(0).T.ravel()
            for n_paths, found in results.items():
                table = model.impulse_response(
                    4, impulse=impulse, n_paths=n_paths, refit=True, random_state=seed
                ).drop(0, level="step")
                width = (table["upper"] - table["lower"]).mean()
                found.append([*holds(table, truth).reshape(2, 4).mean(0), width])
        for n_paths, found in results.items():
            rows[f"T = {T}", f"{n_paths=}"] = np.mean(found, axis=0)
    return pd.DataFrame(rows, [*range(1, 5), "length"]).T.round(3).to_string()


def persistence(n_replications, device):
    """90% intervals from 150 rows of persistent series, in a fifth of the replications."""
    import jaxstat as js
    from jaxstat.kernel import designs

    ar = designs.Autoregression(lambda x: 0.95 * x, 1, 1)
    pair = designs.Autoregression(lambda x: 0.7 * x + 0.25 * x[..., ::-1], 2, 1)
    wells = designs.Autoregression(lambda x: 0.6 * x + 1.3 * np.tanh(x), 1, 1)
    cases = {
        "AR(1)": (ar, {}, False),
        "AR(1), refit=True": (ar, {}, True),
        "AR(1), baseline=False": (ar, {"baseline": False}, False),
        "AR(1), linear": (ar, {"kernel": "linear"}, False),
        "random walk": (designs.Autoregression(lambda x: x, 1, 1), {}, False),
        "two wells": (wells, {}, False),
        "a pair": (pair, {}, False),
    }
    rows = {}
    for name, (design, options, refit) in cases.items():
        model = js.KernelVAR(device=device, progress=False, **options)
        shares = []
        for seed in range(max(2, n_replications // 5)):
            series = design.sample(150, seed)
            futures = design.paths(series[-1], 10, 2000, 10**6 + seed)
            table = model.fit(series).forecast(10, alpha=0.1, refit=refit, random_state=seed)
            shares.append(holds(table, futures).mean((0, 2))[[0, 4, 9]])
        rows[name] = [*np.mean(shares, 0), np.std(shares, 0).max() / np.sqrt(len(shares))]
    return pd.DataFrame(rows, [1, 5, 10, "mc_error"]).T.round(3).to_string()


STUDIES = {
    "kernel-rates": error_rates,
    "kernel-bands": bands,
    "kernel-forecasts": forecasts,
    "kernel-responses": responses,
    "kernel-persistence": persistence,
}
