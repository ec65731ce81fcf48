"""Certified decisions: how often a certificate holds, and what it costs."""

import numpy as np
import pandas as pd
from scipy import special

TRUTH, PRICES = np.array([2.0, -1.0]), np.linspace(0.5, 4, 36)


def winners(n_replications, device):
    """Validity and mean loss bound. Rules with a fixed critical value get 800 times the runs."""
    import jaxstat as js
    from jaxstat.decisions import designs, winner

    rows, stderr = {}, designs.STDERR
    for name, truth in designs.WINNERS.items():
        estimates = np.random.default_rng(0).normal(truth, stderr, (800 * n_replications, 10))
        found = {"naive": winner(estimates, special.ndtri(0.95) * stderr, False)}
        for method in "projection", "studentized", "risk-aware":
            margins = (
                truth - js.certify_winner(truth, stderr=stderr, method=method).lower.to_numpy()
            )
            found[method] = winner(estimates, margins, method == "risk-aware")
        each = [
            js.certify_winner(x, stderr=stderr, method="conditional")
            for x in estimates[: 20 * n_replications]
        ]
        found["conditional"] = [one.action for one in each], np.array([one.bound for one in each])
        for method, (action, bound) in found.items():
            rows[name, method] = {
                "valid": (truth[action] >= bound).mean(),
                "mean_bound": 1 - bound.mean(),
                "median_bound": 1 - np.median(bound),
                "mean_loss": 1 - truth[action].mean(),
            }
    return pd.DataFrame(rows).T.round(3).to_string()


def from_fits(n_replications, device):
    """A price, from a logit of 400 offers. The loss is minus the revenue for each offer."""
    import jax

    import jaxstat as js

    def loss(price, theta):
        return -price * jax.nn.sigmoid(theta[0] + theta[1] * price)

    rng, records = np.random.default_rng(0), []
    for _ in range(n_replications):
        offers = rng.uniform(0.5, 4, (400, 1))
        bought = rng.random(400) < special.expit(TRUTH[0] + TRUTH[1] * offers[:, 0])
        fit = js.GLM("binomial", device=device).fit(offers, bought)
        sets = {
            "the estimate alone": (js.Box(fit.params_, fit.params_), None),
            "Wald ellipsoid": (fit, None),
            "simultaneous box": (fit, "box"),
            "bootstrap ellipsoid": (fit.bootstrap(500), None),
        }
        for name, (source, shape) in sets.items():
            result = js.certify(loss, source, PRICES, shape=shape, device=device)
            true_losses = -PRICES * special.expit(TRUTH[0] + TRUTH[1] * PRICES)
            true_loss = true_losses[np.equal(PRICES, result.action)][0]
            every = (true_losses <= result.worst_case).all()
            records.append((name, true_loss <= result.bound, every, result.bound, true_loss))
    table = pd.DataFrame(records, columns=["set", "valid", "all_actions", "bound", "loss"])
    return table.groupby("set", sort=False).mean().round(3).to_string()


def evidence(n_replications, device):
    """The loss 1 + (a − θ)², with 41 actions and one normal observation of θ = 0.3."""
    import jaxstat as js

    def loss(action, theta):
        return 1 + (action - theta) ** 2

    rows, estimates = {}, np.random.default_rng(0).normal(0.3, 1, n_replications)
    for name, options in {
        "γ = 1": {},
        "truncated, γ = 1": {"truncated": True},
        "truncated, γ = 0.1": {"truncated": True, "multiple": 0.1},
    }.items():
        results = [
            js.certify_e(
                loss, js.NormalMixture(x, 1), np.linspace(-5, 5, 41), device=device, **options
            )
            for x in estimates
        ]
        ratios = np.array([loss(one.action, 0.3) / one.bound for one in results])
        ratios = ratios.clip(min=1 if options else 0)
        rows[name] = {
            "mean_ratio": ratios.mean(),
            "mc_error": ratios.std() / np.sqrt(len(ratios)),
            "limit": results[0].multiple,
            "mean_bound": np.mean([one.bound for one in results]),
        }
    return pd.DataFrame(rows).T.round(3).to_string()


STUDIES = {
    "decisions-winners": winners,
    "decisions-fits": from_fits,
    "decisions-evidence": evidence,
}
