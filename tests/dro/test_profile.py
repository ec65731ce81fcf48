import pickle
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats
from scipy.linalg import block_diag

from jaxstat import CGDRO, ConvergenceWarning, dro
from jaxstat.dro import designs
from tests.helpers import BINARY, THREE_CLASSES


class ByHand:
    """The joint test from row-wise terms, with a grid of weights and bounded least squares."""

    def __init__(self, model):
        problem = model._problem
        sites, nuisances = jax.tree.map(np.asarray, (problem.sites, problem.nuisances))
        own, theirs = sites.weights > 0, sites.target_weights > 0
        self.X, self.theta = sites.X_target[theirs], model._model.theta
        residuals = np.eye(len(model.classes_))[sites.y][:, 1:] - nuisances.probabilities
        B = kron(nuisances.density_ratios[:, None] * residuals, sites.X)[own]
        self.B = [B[sites.sources[own] == s] for s in range(len(model.sources_))]
        self.A = [kron(f, self.X) for f in nuisances.target_probabilities[theirs].swapaxes(0, 1)]
        self.U = -np.transpose([a.mean(0) + b.mean(0) for a, b in zip(self.A, self.B, strict=True)])
        fitted = kron(self.probabilities(self.theta), self.X)
        self.errors = np.cov(np.hstack([fitted - a for a in self.A]).T) / len(self.X)
        self.errors += block_diag(*(np.cov(b.T) / len(b) for b in self.B))

    def probabilities(self, theta):
        scores = self.X @ theta.reshape(-1, self.X.shape[1]).T
        return special.softmax(np.pad(scores, [(0, 0), (1, 0)]), axis=1)[:, 1:]

    def gradient(self, theta):
        return kron(self.probabilities(theta), self.X).mean(0)

    def best(self, c, theta, gammas, critical):
        (p, L), g = self.U.shape, self.gradient(theta)
        inverse = np.linalg.inv(optimize.approx_fprime(theta, self.gradient, 1e-7))
        bias = np.einsum("ab,kalb->kl", inverse, self.errors.reshape(L, p, L, p))
        R, ends = np.diff(np.eye(L), axis=0), np.full(len(gammas), -np.inf)
        for place, gamma in enumerate(gammas):
            at = theta - inverse @ (self.U @ gamma + g)
            d_theta = -np.kron(gamma, inverse)
            d_risks = (self.U.T + g) @ d_theta + np.kron(np.eye(L), at)
            loadings = np.vstack([c @ d_theta, R @ d_risks])
            cov = loadings @ self.errors @ loadings.T
            precision, risks = np.linalg.inv(cov[1:, 1:]), at @ self.U + bias @ gamma
            slope = precision @ cov[1:, 0]
            slacks = [
                np.linspace(0, 1, 400 // (gamma == 0).sum()) ** 2 if x == 0 else [0] for x in gamma
            ]
            e = (risks + np.reshape(np.meshgrid(*slacks), (L, -1)).T) @ R.T
            room = critical - ((e @ precision) * e).sum(1)
            reach = np.sqrt(room.clip(0) * (cov[0, 0] - cov[0, 1:] @ slope))
            ends[place] = np.where(room > 0, c @ at - e @ slope + reach, -np.inf).max()
        return ends.max(), gammas[ends.argmax()]

    def upper_end(self, c, gammas, critical):
        first, gamma = self.best(c, self.theta, gammas, critical)
        exact = optimize.root(lambda t: self.U @ gamma + self.gradient(t), self.theta).x
        near = gammas[np.abs(gammas - gamma).max(1) < 0.15]
        return max(first, self.best(c, exact, near, critical)[0])


def kron(factors, X):
    return (factors[:, :, None] * X[:, None]).reshape(len(X), -1)


def grid(L, steps):
    counts = np.array([x for x in product(range(steps + 1), repeat=L - 1) if sum(x) <= steps])
    return np.c_[counts, steps - counts.sum(1)] / steps


@pytest.fixture(scope="module")
def binary():
    return CGDRO().fit(**BINARY.sample(0))


@pytest.mark.parametrize(("design", "steps"), [(THREE_CLASSES, 400), (BINARY, 50)])
@pytest.mark.parametrize("seed", [0, 1])
def test_the_search_against_a_fine_grid(design, steps, seed):
    model = CGDRO().fit(**design.sample(seed))
    by_hand, L = ByHand(model), len(model.sources_)
    ends = model.infer(method="profile").conf_int().to_numpy()
    for j in 1, 2:
        args = grid(L, steps), stats.chi2(L).ppf(0.95)
        expected = [
            side * by_hand.upper_end(side * model._model.to_units[j], *args) for side in (-1, 1)
        ]
        np.testing.assert_allclose(ends[j], expected, atol=0.01 * np.ptp(expected))


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
def test_p_values_invert_the_intervals(binary, alternative):
    result = binary.infer(method="profile")
    for ends in result.conf_int(0.1, alternative=alternative).to_numpy().T:
        if np.isfinite(ends).all():
            found = result.test(value=ends, alternative=alternative)["p_value"]
            np.testing.assert_allclose(found, 0.1, atol=0.003)
    assert (result.test(value=binary.params_, alternative=alternative)["p_value"] > 0.5).all()


def test_one_source_gets_walds_interval():
    data = BINARY.sample(0)
    model = CGDRO().fit(data["X"], data["y"], X_target=data["X_target"])
    for alternative in "two-sided", "less":
        tables = (model.infer(method=x).test(alternative=alternative) for x in ("profile", "wald"))
        np.testing.assert_allclose(
            *(x.assign(p_value=x["p_value"].clip(0, 0.5)) for x in tables), atol=1e-5
        )


def test_risks_draws_and_pickling(binary):
    result, rows = binary.infer(), np.array([[1.0, -1, 0.5], [0, 2, 1]])
    assert result.method == "profile"
    expected = special.expit(result.conf_int(contrast=np.c_[np.ones(2), rows]))
    opened = pickle.loads(pickle.dumps(result))
    np.testing.assert_allclose(
        opened.predict_interval(rows)[["lower", "upper"]], expected, atol=1e-6
    )
    np.testing.assert_array_equal(opened.draws, binary.infer(method="perturbation").draws)


def test_multiclass_risks_contain_the_estimate_and_nearly_walds():
    model, rows = CGDRO().fit(**THREE_CLASSES.sample(0)), np.array([[1.0, -1], [0, 0.5]])
    ours, wald = (model.infer(method=x).predict_interval(rows) for x in ("profile", "wald"))
    for label in range(3):
        assert (ours[label]["lower"] < wald[label]["lower"] + 0.01).all()
        assert (ours[label]["upper"] > wald[label]["upper"] - 0.01).all()
        assert (ours[label]["upper"] - ours[label]["lower"] < 0.35).all()


def test_the_pure_function_agrees_and_is_differentiable(binary, x64):
    """An end is a maximum over weights, so holding them fixed loses no first derivative."""
    sites, nuisances = binary._problem[:2]

    def ends(t):
        moved = nuisances._replace(target_probabilities=nuisances.target_probabilities ** (1 + t))
        fit = dro.solve_minimax(dro.moments(sites, moved), *sites.target())
        return jnp.column_stack(dro.profile(sites, moved, fit, binary._model.to_units))

    with_slopes = jax.jit(lambda t: jax.jvp(ends, (t,), (1.0,)))
    np.testing.assert_allclose(with_slopes(0.0)[0], binary.infer().conf_int(), atol=1e-3)
    # Just below t = 0, two weights tie for an end, which then jumps.
    (behind, _), (_, slopes), (ahead, _) = map(with_slopes, (0.01, 0.02, 0.03))
    assert np.abs(slopes).max() > 1
    np.testing.assert_allclose(slopes, (ahead - behind) / 0.02, atol=0.01)


def test_both_methods_undo_the_bias_of_many_columns():
    design, errors = designs.boundary(20), []
    for seed in range(12):
        model = CGDRO(fit_intercept=False, n_repeats=1, batch_size=8).fit(**design.sample(seed))
        drawn = [
            model.infer(64, method="perturbation", debias=x).draws["x0"].median()
            for x in (True, False)
        ]
        errors.append(
            [model.infer().conf_int(contrast="x0").mean(axis=None), *drawn, model.params_[0]]
        )
    profile, debiased, published, estimate = np.abs(np.mean(errors, 0) - design.truth[0])
    assert min(published, estimate) > 0.15
    assert profile < 0.8 * estimate
    assert debiased < 0.6 * published


def test_a_source_with_no_finite_fit_is_named():
    data = BINARY.sample(0)
    few = {name: data[name][:410] for name in ("X", "y", "sources")}
    with pytest.warns(Warning, match="."):
        model = CGDRO().fit(**data | few)
    with pytest.warns(ConvergenceWarning, match=r"unbounded.*source 2 \(10 rows"):
        summary = model.infer(method="profile").summary()
    assert np.isinf(summary.to_frame()[["lower", "upper"]].to_numpy()).any()
    assert "unbounded" in str(summary)
