"""M-estimation: the coverage of each variance and bootstrap interval, and of a network's."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd


def last_parameter(studies):
    table = pd.concat(
        {
            name: study.to_frame().groupby("interval", sort=False).tail(1)
            for name, study in studies.items()
        }
    )
    return table.droplevel("parameter").round(3).to_string()


def variances(n_replications, device):
    """Each row's figures are for the slope, or for the only parameter."""
    import jaxstat as js
    from jaxstat.mestimation import designs

    rows = {
        **{
            f"leveraged, {x}": (designs.leveraged(), js.GLM(cov_type=x))
            for x in ("HC0", "HC1", "HC2", "HC3")
        },
        **{
            f"clustered, {x}": (designs.clustered(), js.GLM(cov_type=x))
            for x in ("CR0", "CR1", "CR2", "jackknife")
        },
        "autoregressive, HC0": (designs.autoregressive(), js.Mean(cov_type="HC0")),
        "autoregressive, 5 Bartlett lags": (
            designs.autoregressive(),
            js.Mean(cov_type=js.HAC("bartlett", 6)),
        ),
        "autoregressive, HAC": (designs.autoregressive(), js.Mean(cov_type="HAC")),
        **{
            f"widening, quantile {x}": (designs.widening(x), js.QuantileRegression(x))
            for x in (0.5, 0.9)
        },
        **{f"lognormal, quantile {x}": (designs.lognormal(x), js.Quantile(x)) for x in (0.5, 0.9)},
        **{f"confounded, {x}": (designs.confounded(), js.ATE(x)) for x in ("doubly_robust", "ipw")},
    }
    return last_parameter(
        {
            name: js.coverage(
                design, estimator.set_params(device=device), 4 * n_replications, progress=False
            )
            for name, (design, estimator) in rows.items()
        }
    )


def bootstraps(n_replications, device):
    """A logistic slope at n = 200, with 400 draws."""
    import jaxstat as js
    from jaxstat.mestimation import designs

    seeds = iter(range(10**9))

    def interval(method, **options):
        def conf_int(fit, alpha):
            return fit.bootstrap(400, random_state=next(seeds), **options).conf_int(
                alpha, method=method
            )

        return lambda fit: SimpleNamespace(conf_int=partial(conf_int, fit))

    intervals = {"Wald, HC3": lambda fit: fit, "multiplier": interval("percentile", refit=False)}
    intervals |= {
        method: interval(method)
        for method in ("percentile", "basic", "normal", "studentized", "bca")
    }
    estimator = js.GLM("binomial", device=device)
    return last_parameter(
        {
            "logistic": js.coverage(
                designs.logistic(), estimator, 2 * n_replications, intervals=intervals
            )
        }
    )


def network(n_replications, device):
    """A tanh MLP of 337 float32 parameters, fitted to 1,000 rows, and its predictions at 3 points.

    The truth is the same fit to 20,000 points that spread evenly over the inputs, without noise.
    """
    import equinox as eqx
    import jax
    from scipy.stats import qmc

    import jaxstat as js

    def signal(X):
        return np.sin(2 * X[:, 0]) + X[:, 0] * X[:, 1]

    def predictions(model):
        return jax.vmap(model)(np.array([[0, 0], [1, 1], [-1, 0.5]], float))

    mlp = eqx.nn.MLP(2, "scalar", 16, 2, jax.nn.tanh, key=jax.random.key(0))
    estimator = js.MEstimator(
        lambda model, x, y: (y - model(x)) ** 2 / 2, mlp, penalty=0.003, device=device
    )
    grid = 3 * qmc.Halton(2, seed=0).random(20_000) - 1.5
    truth = np.array(predictions(estimator.fit(grid, signal(grid)).model_))

    covered, errors, stderrs, failed = [], [], [], 0
    for seed in range(max(2, n_replications * 2 // 5)):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-1.5, 1.5, (1000, 2))
        try:
            table = estimator.fit(X, signal(X) + rng.normal(0, 0.5, 1000)).test(of=predictions)
        except ValueError:
            failed += 1
            continue
        covered.append((table["lower"] <= truth) & (truth <= table["upper"]))
        errors.append(table["estimate"] - truth)
        stderrs.append(table["stderr"])
    runs = len(covered) + failed
    columns = {
        "truth": truth,
        "coverage": np.sum(covered, 0) / runs,
        "bias": np.mean(errors, 0),
        "sd": np.std(errors, 0),
        "mean_stderr": np.mean(stderrs, 0),
    }
    return f"{pd.DataFrame(columns).round(3).to_string()}\n{failed} of {runs} fits failed"


STUDIES = {"m-variances": variances, "m-bootstrap": bootstraps, "m-network": network}
