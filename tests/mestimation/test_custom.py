"""Users' own losses, equations and networks."""

import pickle

import delicatessen
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import statsmodels.api as sm
from delicatessen.estimating_equations import ee_regression
from numpy.testing import assert_allclose
from sklearn.base import clone

from jaxstat import GLM, ConvergenceWarning, MEstimator, ZEstimator
from tests.mestimation.data import CLUSTERS, DESIGN, HOURS, MROZ, WORKS, X


def logistic(params, x, y):
    eta = params["intercept"] + x @ params["slopes"]
    return jnp.logaddexp(0, eta) - y * eta


INIT = {"intercept": 0, "slopes": np.zeros(4, int)}


def test_a_pytree_of_parameters_against_delicatessen():
    ours = MEstimator(logistic, INIT).fit(MROZ[["educ", "exper", "age", "kidslt6"]], MROZ["inlf"])
    theirs = delicatessen.MEstimator(
        lambda theta: ee_regression(theta, DESIGN, WORKS, "logistic"), [0.0] * 5
    )
    theirs.estimate(deriv_method="exact")
    assert_allclose(ours.params_, theirs.theta, rtol=1e-6)
    assert_allclose(ours.cov_, theirs.variance, rtol=1e-6)
    assert ours.param_names_ == ["intercept", "slopes[0]", "slopes[1]", "slopes[2]", "slopes[3]"]
    assert_allclose(ours.model_["slopes"], ours.params_[1:])
    assert_allclose(ours.conf_int(of=lambda p: p["slopes"][0]), ours.conf_int()[1:2])
    copy = pickle.loads(pickle.dumps(ours))
    assert_allclose(copy.influence(), clone(ours).fit(X, WORKS).influence(), atol=1e-8)


def ratio_of_means(theta, a, b, xp=jnp):
    return xp.stack([a - theta[0], b - theta[1], theta[0] - theta[2] * theta[1] + 0 * a])


def test_stacked_equations_against_delicatessen():
    ours = ZEstimator(ratio_of_means, [1, 1, 1]).fit(HOURS, X[:, 1])
    theirs = delicatessen.MEstimator(
        lambda theta: ratio_of_means(theta, HOURS, X[:, 1], np), [700.0, 10, 70]
    )
    theirs.estimate(deriv_method="capprox", dx=1e-4)
    assert_allclose(ours.params_, theirs.theta, rtol=1e-6)
    assert_allclose(ours.cov_, theirs.variance, rtol=1e-6)
    with pytest.raises(ValueError, match="HC2 needs a loss"):
        ZEstimator(ratio_of_means, [1, 1, 1], cov_type="HC2").fit(HOURS, X[:, 1])


def test_a_stacked_ratio_from_a_distant_start():
    fit = ZEstimator(lambda t, a, b: (a - t[0], b - t[1], t[0] / t[1] - t[2]), [1, 1, 1])
    assert fit.fit(3e6 + HOURS, 2e3 + X[:, 1]).params_[2] == pytest.approx(
        (3e6 + HOURS.mean()) / (2e3 + X[:, 1].mean())
    )


@pytest.mark.filterwarnings("ignore::jaxstat.ConvergenceWarning")
@pytest.mark.parametrize(
    ("rows", "y"),
    [(X * [1, 1, 1, 1e7] + [2020, 0, 0, 0], WORKS), (X, X[:, 0] > 12)],
    ids=["units", "separation"],
)
def test_an_optimiser_that_stops_short_gives_no_interval(rows, y):
    with pytest.raises(ValueError, match=r"stopped short|flat or concave|NaN"):
        MEstimator(logistic, INIT, solver="lbfgs", max_iter=500).fit(rows, y).conf_int()


def test_the_jackknife_of_unsymmetric_linear_equations_is_exact():
    def psi(theta, x, z, y):
        return z * (y - x @ theta)

    x, z = DESIGN[:, :2], np.c_[DESIGN[:, 0], MROZ["motheduc"]]
    fit = ZEstimator(psi, np.zeros(2), cov_type="CR3").fit(x, z, HOURS, groups=CLUSTERS)
    others = [c != CLUSTERS for c in range(12)]
    moves = (
        np.array([np.linalg.solve(z[o].T @ x[o], z[o].T @ HOURS[o]) for o in others]) - fit.params_
    )
    assert_allclose(fit.cov_, moves.T @ moves)


def test_nonlinear_gmm_against_delicatessen():
    def psi(theta, x, y, xp=jnp):  # two scores of a Poisson regression, and its variance
        mean = xp.exp(theta[0] + theta[1] * x)
        return xp.stack([y - mean, x * (y - mean), (y - mean) ** 2 - mean])

    data = X[:, 3], MROZ["kidsge6"].to_numpy(float)
    ours = ZEstimator(psi, [0, 0]).fit(*data)
    theirs = delicatessen.GMMEstimator(
        lambda theta: psi(theta, *data, np), [0.1, 0.1], overid_maxiter=200
    )
    theirs.estimate(solver="nelder-mead", deriv_method="capprox", dx=1e-5, tolerance=1e-12)
    assert_allclose(ours.params_, theirs.theta, rtol=1e-6)
    # Its own variance leaves the weighting out, so build the efficient one from its parts.
    efficient = np.linalg.inv(theirs.bread.T @ np.linalg.solve(theirs.meat, theirs.bread)) / 753
    assert_allclose(ours.cov_, efficient, rtol=1e-6)
    assert ours.j_test_.df == 1
    scores_only = ZEstimator(psi, [0, 0], weight_matrix=np.diag([1, 1, 1e-12])).fit(*data)
    assert_allclose(scores_only.params_, GLM("poisson").fit(X[:, 3:], data[1]).params_)


@pytest.mark.parametrize(
    "trainable",
    [["intercept", "slopes[1]"], {"intercept": True, "slopes": np.array([0, 1, 0, 0])}],
)
def test_fixed_parameters_are_an_offset(trainable):
    init = {"intercept": 0, "slopes": np.array([0.1, 0, 0, 0])}
    ours = MEstimator(logistic, init, trainable=trainable).fit(X, WORKS)
    theirs = sm.Logit(WORKS, DESIGN[:, [0, 2]], offset=0.1 * X[:, 0]).fit(cov_type="HC0", disp=0)
    assert ours.param_names_ == ["intercept", "slopes[1]"]
    assert_allclose([ours.params_, ours.stderr_], [theirs.params, theirs.bse], rtol=1e-6)
    assert ours.model_["slopes"][0] == 0.1


def test_penalties_give_ridge_regression():
    gram = DESIGN.T @ DESIGN / 753 + 0.5 * np.eye(5)
    expected = np.linalg.solve(gram, DESIGN.T @ WORKS / 753)
    influence = (DESIGN * (WORKS - DESIGN @ expected)[:, None] - 0.5 * expected) @ np.linalg.inv(
        gram
    )
    for estimator in (
        MEstimator(lambda b, x, y: (y - x @ b) ** 2 / 2, np.zeros(5), penalty=0.5),
        MEstimator(lambda b, x, y: (y - x @ b) ** 2 / 2, np.zeros(5), penalty=lambda b: b @ b / 4),
        ZEstimator(lambda b, x, y: x * (y - x @ b), np.zeros(5), penalty=0.5),
    ):
        assert_allclose(estimator.fit(DESIGN, WORKS).params_, expected)
        assert_allclose(estimator.influence(), influence, atol=1e-9)


def test_hard_losses_converge_from_far_away():
    y = 1e6 + 1e3 * np.random.default_rng(0).standard_t(3, 753)
    flat_at_start = MEstimator(lambda m, y: optax.huber_loss(y - m, delta=1e3), 0.0).fit(y)
    assert np.clip(y - flat_at_start.params_, -1e3, 1e3).mean() == pytest.approx(0, abs=1e-6)

    def gaussian(p, y):  # concave at the start
        return ((y - p[0]) / jnp.exp(p[1])) ** 2 / 2 + p[1]

    assert_allclose(MEstimator(gaussian, [0, 0]).fit(y).params_, [y.mean(), np.log(y.std())])


def test_closures_are_read_afresh_and_leave_float32_code_alone(compilations):
    shift, power = np.array([0.1]), 1.0

    def loss(m, y):
        return ((y + shift - m) ** 2).sum() + power * m

    estimator = MEstimator(loss, 0.0)
    assert estimator.fit(WORKS).params_[0] == pytest.approx(WORKS.mean() - 0.4, abs=1e-12)
    compilations.clear()
    shift[0] = 0.3
    assert estimator.fit(WORKS[:-9]).params_[0] == pytest.approx(WORKS[:-9].mean() - 0.2, abs=1e-12)
    assert not compilations
    power = 0.0
    assert estimator.fit(WORKS).params_[0] == pytest.approx(WORKS.mean() + 0.3, abs=1e-12)
    assert (jnp.ones(1) + shift).dtype == jax.jit(loss)(0.0, 1.0).dtype == jnp.float32


def test_dicts_of_columns_integer_indexes_and_args():
    def loss(means, row, scale):
        return (scale * row["hours"] - means[row["city"]]) ** 2

    fit = MEstimator(loss, np.zeros(2), (0.5,)).fit(
        {name: MROZ[name] for name in ("hours", "city")}
    )
    assert_allclose(fit.params_, MROZ.groupby("city")["hours"].mean() / 2)


def squared(b, x, y):
    return (y - x @ b) ** 2


@pytest.mark.parametrize(
    ("estimator", "error", "message"),
    [
        (
            MEstimator(lambda b, x, y: jnp.abs(y - x @ b), np.zeros(5)),
            ValueError,
            "curvature is zero.*sandwich.*QuantileRegression",
        ),
        (ZEstimator(lambda b, x, y: 0.5 - (x[2] <= b), 0.0), ValueError, "curvature is zero"),
        (
            ZEstimator(lambda b, x, y: (y - b[0], (y <= b[0]) - b[1]), [0, 0]),
            ValueError,
            r"'theta\[1\]'.*not smooth",
        ),
        (
            MEstimator(lambda b, x, y: (y - b[0] - b[1] - b[2] * x[1]) ** 2, np.zeros(3)),
            ValueError,
            r"\['theta\[0\]', 'theta\[1\]'\] are not determined.*collinear",
        ),
        (
            MEstimator(
                lambda b, x, y: jnp.logaddexp(0, -jnp.sign(x[1] - 12.5) * (x @ b)), np.zeros(5)
            ),
            ValueError,
            "separation.*penalty",
        ),
        (
            MEstimator(lambda b, x, y: (jnp.log(x[2]) - b) ** 2, 0.0),
            ValueError,
            "loss returns NaN or infinity at init, for 39 of 753 rows",
        ),
        (
            MEstimator(lambda b, x, y: jnp.sqrt(b**2) + (y - b) ** 2, 0.0),
            ValueError,
            "gradient of loss is NaN",
        ),
        (
            MEstimator(lambda b, x, y: (y - x * b) ** 2, np.zeros(5)),
            ValueError,
            "one number for one row, but returns 5",
        ),
        (ZEstimator(squared, np.zeros(5)), ValueError, "from 5 equations"),
        (
            MEstimator(squared, np.zeros(3)),
            TypeError,
            r"one row of the data, of shapes \[\[5\], \[\]\]",
        ),
        (MEstimator(lambda b, x, y: np.exp(b), 0.0), TypeError, "jax.numpy"),
        (
            MEstimator(squared, np.zeros(5), trainable="beta"),
            ValueError,
            r"trainable names \['beta'\]",
        ),
        (MEstimator(squared, np.zeros(800)), ValueError, "more parameters than rows"),
    ],
)
def test_each_fault_has_its_own_message(estimator, error, message):
    with pytest.raises(error, match=message):
        estimator.fit(DESIGN, np.random.default_rng(0).normal(size=753))


def test_running_out_of_steps_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fit = MEstimator(logistic, INIT, max_iter=1).fit(X, WORKS)
    assert "did not converge" in str(fit.summary())


class Network(eqx.Module):
    hidden: eqx.nn.Linear
    dropout: eqx.nn.Dropout
    head: eqx.nn.Linear

    def features(self, x):
        return self.dropout(jnp.tanh(self.hidden(x)))

    def __call__(self, x):
        return self.head(self.features(x))[0]


def network(width):
    first, second = jax.random.split(jax.random.key(0))
    return Network(
        eqx.nn.Linear(4, width, key=first), eqx.nn.Dropout(0.5), eqx.nn.Linear(width, 1, key=second)
    )


def network_loss(model, x, y):
    return optax.sigmoid_binary_cross_entropy(model(x), y)


SCALED = ((X - X.mean(0)) / X.std(0)).astype(np.float32)


def test_a_float32_networks_head_is_a_logit_on_its_features():
    model = network(3)
    fit = MEstimator(network_loss, model, trainable=lambda model: model.head).fit(SCALED, WORKS)
    weight, bias = np.float64(model.hidden.weight), np.float64(model.hidden.bias)
    expected = GLM("binomial", cov_type="HC0").fit(np.tanh(SCALED @ weight.T + bias), WORKS)
    assert_allclose(fit.test(), np.roll(expected.test(), -1, 0), rtol=1e-6)
    assert fit.param_names_[-2:] == ["head.weight[0, 2]", "head.bias[0]"]
    assert fit.model_.head.weight.dtype == jnp.float32
    assert (fit.model_.hidden.weight == model.hidden.weight).all()
    assert not fit.model_.dropout.inference


@pytest.mark.parametrize("solver", ["auto", optax.adam(optax.cosine_decay_schedule(0.02, 3000))])
def test_matrix_free_intervals_equal_the_dense_ones(solver):
    def predictions(model):
        return jax.vmap(model)(SCALED[:3])

    free = MEstimator(network_loss, network(40), penalty=0.02, solver=solver).fit(SCALED, WORKS)
    dense = MEstimator(network_loss, free.model_, penalty=0.02, solver="newton").fit(SCALED, WORKS)
    assert free.converged_
    assert_allclose(free.conf_int(of=predictions), dense.conf_int(of=predictions), atol=3e-3)
    draws = free.bootstrap(of=predictions, refit=False)
    assert_allclose(draws.stderr, dense.test(of=predictions)["stderr"], rtol=0.1)
    assert not hasattr(free, "stderr_")
    with pytest.raises(ValueError, match=r"241 parameters.*of="):
        free.conf_int()


def test_a_jump_is_found_among_many_rows():
    def means_and_a_share(b, x):
        return x - b[:6], (x[0] <= b[0]) - b[6]

    rows = np.random.default_rng(0).normal(size=(5000, 6))
    with pytest.raises(ValueError, match=r"\['theta\[6\]'\] are not smooth"):
        ZEstimator(means_and_a_share, np.zeros(7)).fit(rows)
