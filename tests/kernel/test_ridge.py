import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import kernel_ridge
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxstat import DataWarning, KernelRidge, kernel
from jaxstat.frontend.runtime import as_key
from jaxstat.kernel import designs
from jaxstat.kernel.estimator.solvers import centre_rows
from tests.kernel.data import POINTS, WEIGHTS, X, Y, regression

FRAME = pd.DataFrame(X, columns=["âge", "b", "c"])
GAMMA = 0.5


class Subclassed(kernel.Gaussian):
    pass


def peer(kernel="rbf", **options):
    return kernel_ridge.KernelRidge(kernel=kernel, **options)


@parametrize_with_checks([KernelRidge()])
@pytest.mark.filterwarnings("ignore::jaxstat.DataWarning")
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "rbf"},
        {"kernel": "laplacian", "gamma": 0.2},
        {"kernel": "poly", "degree": 2, "coef0": 0.5},
        {"kernel": "linear"},
        {"kernel": "cosine"},
    ],
    ids=lambda options: options["kernel"],
)
def test_it_equals_scikit_learn(options):
    ours = KernelRidge(alpha=[0.1, 2], **options).fit(X, Y, WEIGHTS)
    theirs = peer(alpha=[0.1, 2], **options).fit(X, Y, WEIGHTS)
    assert_allclose(ours.predict(POINTS), theirs.predict(POINTS), atol=1e-10)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-9)


def test_tiled_fits_are_exact_whether_refined_or_ill_conditioned(monkeypatch):
    monkeypatch.setattr("jaxstat.kernel.estimator.model._REFINED_ROWS", 1024)
    X, Y, weights = regression(1100)
    ours = KernelRidge(alpha=[0.1, 1e-4]).fit(X, Y, weights)
    assert_allclose(
        ours.predict(X), peer(alpha=[0.1, 1e-4]).fit(X, Y, weights).predict(X), atol=1e-8
    )
    without = peer(alpha=[0.1, 1e-4]).fit(X[:-1], Y[:-1], weights[:-1]).predict(X[-1:])
    assert_allclose(ours.loo_residuals()[-1:], Y[-1:] - without, atol=1e-7)


@pytest.mark.parametrize("solver", ["nystrom", "falkon"])
def test_low_rank_fits_equal_nystroem_and_ridge(solver):
    X, Y, weights = regression(2500)
    ours = KernelRidge(gamma=1, alpha=0.5, solver=solver, n_centres=256).fit(X, Y, weights)
    mapping = Nystroem(gamma=1, n_components=256).fit(X[centre_rows(as_key(0), 2500, 256)])
    ridge = Ridge(0.5, fit_intercept=False).fit(mapping.transform(X), Y, weights)
    assert (ours.solver_, ours.n_centres_) == (solver, 256)
    assert_allclose(ours.predict(POINTS), ridge.predict(mapping.transform(POINTS)), atol=1e-5)


@pytest.mark.parametrize(("gamma", "solver"), [(0.1, "nystrom"), (3, "exact")])
def test_tuning_grows_the_rank_until_it_is_as_good_as_exact(gamma, solver):
    X, Y, _ = regression(1100)
    ours = KernelRidge(gamma=gamma).fit(X, Y)
    values, vectors = np.linalg.eigh(rbf_kernel(X, gamma=gamma))
    errors = []
    for alpha in ours.validation_errors_.index.get_level_values("alpha"):
        inverse = 1 / (values + alpha)
        residuals = vectors @ (inverse[:, None] * (vectors.T @ Y)) / (vectors**2 @ inverse)[:, None]
        errors.append((residuals**2).mean(0))
    assert ours.solver_ == solver
    assert (ours.validation_errors_.min() < 1.005 * np.min(errors, axis=0)).all()
    assert ours.alpha_[0] < ours.alpha_[1]


def test_folds_and_scales_equal_refits():
    ours = KernelRidge(gamma=0.5, alphas=[0.1, 1], scales=[1, 2], cv=4).fit(X, Y)
    for (scale, alpha), errors in ours.validation_errors_.iterrows():
        predicted = cross_val_predict(peer(gamma=0.5 / scale**2, alpha=alpha), X, Y, cv=KFold(4))
        assert_allclose(errors, ((Y - predicted) ** 2).mean(0))
    for target, (scale, alpha) in enumerate(ours.validation_errors_.idxmin()):
        best = peer(gamma=0.5 / scale**2, alpha=alpha).fit(X, Y[:, target])
        assert_allclose(ours.predict(POINTS)[:, target], best.predict(POINTS))


@pytest.mark.filterwarnings("ignore::jaxstat.DataWarning")
@pytest.mark.parametrize("cv", [KFold(4, shuffle=True, random_state=0), TimeSeriesSplit(4)])
def test_weighted_folds_equal_refits_whether_or_not_they_split_the_rows(cv):
    ours = KernelRidge(alphas=[0.1], cv=cv).fit(X, Y, WEIGHTS)
    errors = [
        Y[test] - peer(alpha=0.1).fit(X[train], Y[train], WEIGHTS[train]).predict(X[test])
        for train, test in cv.split(X)
    ]
    tested = np.concatenate([test for _, test in cv.split(X)])
    expected = np.average(np.vstack(errors) ** 2, 0, WEIGHTS[tested])
    assert_allclose(ours.validation_errors_.iloc[0], expected)


def test_precomputed_kernels_with_a_dropped_row():
    weights = WEIGHTS * (np.arange(len(X)) != 2)
    ours = KernelRidge("precomputed").fit(rbf_kernel(X), Y, weights)
    direct = KernelRidge().fit(X, Y, weights)
    assert_allclose(ours.predict(rbf_kernel(POINTS, X)), direct.predict(POINTS))


def test_users_functions_and_modules_are_never_stale():
    gamma = np.array(0.2)

    def own(x, z, power):
        return jnp.exp(-gamma * jnp.sum((x - z) ** power))

    for gamma[...] in 0.2, 0.7:
        ours = KernelRidge(own, kernel_params={"power": 2}, alpha=1).fit(X, Y)
        assert_allclose(ours.predict(POINTS), peer(gamma=float(gamma)).fit(X, Y).predict(POINTS))
    assert (jnp.ones(2) * gamma).dtype == jnp.float32

    layer = eqx.nn.Linear(3, 2, use_bias=False, key=jax.random.key(0))
    ours = KernelRidge(kernel.Mapped(kernel.Gaussian(), layer), alpha=1).fit(X, Y)
    matrix = np.array(layer.weight, float).T
    expected = peer(gamma=0.5).fit(X @ matrix, Y).predict(POINTS @ matrix)
    assert_allclose(pickle.loads(pickle.dumps(ours)).predict(POINTS), expected)


DECAY = jnp.exp


def global_kernel(x, z):
    return DECAY(-GAMMA * jnp.sum((x - z) ** 2))


def test_a_pickle_notices_that_its_function_has_changed(monkeypatch):
    saved = pickle.dumps(KernelRidge(global_kernel, alpha=1).fit(X, Y))
    expected = peer(gamma=GAMMA).fit(X, Y).predict(POINTS)
    assert_allclose(pickle.loads(saved).predict(POINTS), expected)
    monkeypatch.setitem(globals(), "GAMMA", 2.0)
    assert_allclose(pickle.loads(saved).predict(POINTS), expected)
    for other in jnp.exp2, jnp.sqrt:
        monkeypatch.setitem(globals(), "DECAY", other)
        with pytest.raises(ValueError, match="has changed"):
            pickle.loads(saved)


def test_influence_and_draws_follow_the_smoother():
    model = KernelRidge(alpha=0.3).fit(X, Y)
    inverse = np.linalg.inv(rbf_kernel(X) + 0.3 * np.eye(len(X)))
    smoother = rbf_kernel(POINTS, X) @ inverse
    expected = len(X) * smoother.T * (Y - model.predict(X))[:, :1]
    assert_allclose(model.influence(POINTS).xs("y0", axis=1, level=1), expected, atol=1e-10)

    gamma = 3 ** (2 / 3) / 3  # a third of the volume, in three dimensions
    pilot = np.linalg.solve(
        rbf_kernel(X, gamma=gamma) + 0.3 * np.eye(len(X)), rbf_kernel(X, POINTS, gamma=gamma)
    )
    debiased = smoother + 0.3 * pilot.T @ inverse
    band = model.bootstrap(POINTS, 4000)
    assert_allclose(band.estimate, (debiased @ Y).ravel())
    assert_allclose(band.stderr**2, (debiased**2 @ model.loo_residuals().to_numpy() ** 2).ravel())
    assert_allclose(band.draws.std(), band.stderr, rtol=0.05)
    assert_allclose(model.bootstrap(POINTS, debias=False).estimate, model.predict(POINTS).ravel())
    assert (band.conf_int(simultaneous=True).lower < band.conf_int().lower).all()
    assert_allclose(band.conf_int(alternative="less").upper, band.conf_int(0.1).upper)
    other = KernelRidge(alpha=0.3, batch_size=3).fit(X, Y).bootstrap(POINTS, 10)
    assert_allclose(other.draws, band.draws[:10])
    assert_allclose(pickle.loads(pickle.dumps(other)).extend(5).draws, band.draws[:15])


def test_bands_cover_the_true_function():
    design, covered = designs.wave(100), []
    for seed in range(60):
        band = KernelRidge().fit(**design.sample(seed)).bootstrap(design.points, 50)
        lower, upper = band.conf_int().to_numpy().T
        covered.append((lower <= design.truth) & (design.truth <= upper))
    assert 0.92 < np.mean(covered) < 0.985
    assert_allclose(band.plot().lines[0].get_ydata(), band.estimate)


def test_bands_cover_a_kink():
    design, covered = designs.kink(), []
    for seed in range(30):
        band = KernelRidge().fit(**design.sample(seed)).bootstrap([[0]], 50)
        lower, upper = band.conf_int().iloc[0]
        covered.append(lower <= 0 <= upper)
    assert np.mean(covered) > 0.8


def test_a_band_is_wide_far_from_the_data():
    lower, upper = KernelRidge().fit(X, Y).bootstrap(POINTS + 100).conf_int().to_numpy().T
    assert_allclose(upper - lower, np.tile(4 * np.sqrt((Y**2).mean(0)), 5))


def test_a_band_is_as_wide_there_if_the_kernel_is_precomputed():
    band = KernelRidge("precomputed").fit(rbf_kernel(X), Y).bootstrap(rbf_kernel(POINTS + 100, X))
    assert_allclose(band.conf_int().upper, np.tile(2 * np.sqrt((Y**2).mean(0)), 5))


def test_containers_units_and_missing_rows_change_nothing():
    model = KernelRidge(standardize=True)
    expected = model.fit(X, Y).predict(X)
    other = FRAME * [1, 1e6, 1] + [2020, 0, 0]
    assert_allclose(
        model.fit(other, 9 * Y + 1e4).predict(other[["c", "b", "âge"]]), 9 * expected + 1e4
    )
    both = FRAME.assign(u=Y[:, 0], v=Y[:, 1])
    assert_allclose(model.fit(pl.from_pandas(both), ["u", "v"]).predict(FRAME), expected)
    both.loc[len(both)] = [0, np.nan, 0, 1, 1]
    assert_allclose(model.set_params(missing="drop").fit(both, ["u", "v"]).predict(X), expected)
    model.set_params(formula="u ~ âge + b + c")
    assert_allclose(model.fit(both).predict(FRAME), expected[:, 0])


def test_the_names_of_levels_change_nothing():
    codes = np.arange(len(X)) % 3
    frames = [pd.DataFrame({"ward": np.array(list(names))[codes]}) for names in ("abc", "cab")]
    assert_allclose(*(KernelRidge(alpha=1).fit(frame, Y).predict(frame) for frame in frames))


def test_doubtful_fits_say_why():
    with pytest.warns(DataWarning, match="'x0'.*standardize"):
        KernelRidge(alpha=1).fit(X * [1000, 1, 1], Y)
    for options, units in ({}, [0.01, 1, 1]), ({"gamma": "median"}, [1, 1e3, 1e3]):
        with pytest.warns(DataWarning, match=r"\['x0'\] vary little"):
            KernelRidge(alpha=1, **options).fit(X * units, Y)
    with pytest.warns(DataWarning, match=r"\['x0'\] vary little"):
        KernelRidge("linear").fit(X * [1, 1e6, 1e6], Y)
    with pytest.warns(DataWarning, match="copies"):
        KernelRidge(alphas=[0.1]).fit(np.tile(X[:20], (2, 1)), np.tile(Y[:20], (2, 1)))
    with pytest.warns(DataWarning, match="worse than a constant"):
        KernelRidge().fit(X, Y + 1000)
    with pytest.warns(DataWarning, match="Nyström"):
        model = KernelRidge(alpha=1, max_memory_gb=0.02).fit(*regression(2500))
    assert model.solver_ == "nystrom"


def test_a_huge_exact_fit_is_refused_at_once():
    with pytest.raises(ValueError, match=r"1,000,000 rows.*GB.*nystrom"):
        KernelRidge(alpha=1, solver="exact").fit(np.zeros((10**6, 1)), np.zeros(10**6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0}, "alpha must"),
        ({"alpha": [1, 2, 3]}, "2 targets"),
        ({"alpha": 1, "alphas": [1]}, "not both"),
        ({"kernel": "gauss"}, "'rbf'"),
        ({"gamma": -1}, "gamma"),
        ({"solver": "exact", "n_centres": 5}, "n_centres"),
        ({"kernel": "linear", "scales": [1, 2]}, "has none"),
        ({"kernel": Subclassed(), "scales": [1, 2]}, "has none"),
        ({"kernel_params": {"gamma": 3}}, "kernel_params"),
        ({"kernel": "chi2"}, "negative.*'x0'"),
        ({"kernel": "precomputed"}, "square"),
        ({"kernel": kernel.Gaussian([1, 2])}, "3 inputs"),
        ({"kernel": kernel.Gaussian(), "gamma": 1}, "gamma goes"),
        ({"kernel": "sigmoid", "gamma": 3, "alpha": 0.01}, "not positive definite"),
        ({"kernel": lambda x, z: np.exp(x @ z)}, "jax.numpy"),
        ({"kernel": lambda x, z: x[0] * z[1], "alpha": 1000}, "symmetric"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KernelRidge(**options).fit(X, Y)
