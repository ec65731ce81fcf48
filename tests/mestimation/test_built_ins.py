import delicatessen
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from delicatessen.estimating_equations import ee_aipw
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import expit
from sklearn.linear_model import QuantileRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks
from statsmodels.sandbox.regression.gmm import LinearIVGMM

import jaxstat as js
from tests.mestimation.data import COLUMNS, DESIGN, HOURS, MROZ, WORKING, WORKS, X

INCOME = MROZ["faminc"].to_numpy(float) / 1000


def solved(psi, init):
    estimator = delicatessen.MEstimator(lambda theta: psi(theta), list(init))
    estimator.estimate(deriv_method="capprox", dx=1e-6, tolerance=1e-13)
    return estimator


def test_huber():
    ours = js.HuberRegression().fit(X, INCOME)
    normal_mean = integrate.quad(
        lambda z: min(z**2, 1.345**2) * stats.norm.pdf(z), -9, 9, points=[-1.345, 1.345]
    )[0]

    def psi(theta):
        clipped = np.clip((INCOME - DESIGN @ theta[:5]) / theta[5], -1.345, 1.345)
        return np.vstack([DESIGN.T * clipped, clipped**2 - normal_mean])

    theirs = solved(psi, [*sm.RLM(INCOME, DESIGN).fit().params, 10])
    assert_allclose([*ours.params_, ours.scale_], theirs.theta, rtol=1e-6)
    assert_allclose(ours.cov_, theirs.variance[:5, :5], rtol=1e-6)


@pytest.mark.parametrize("tau", [0.1, 0.5, 0.9])
def test_quantile_regression_is_the_linear_programme_with_powells_sandwich(tau):
    weights = np.random.default_rng(0).exponential(size=753)
    ours = js.QuantileRegression(tau).fit(X, INCOME, sample_weight=weights)
    theirs = QuantileRegressor(quantile=tau, alpha=0).fit(X, INCOME, weights)
    assert_allclose(ours.params_, [theirs.intercept_, *theirs.coef_], rtol=1e-6)

    ours = js.QuantileRegression(tau).fit(X, INCOME)
    e, z = np.round(INCOME - ours.predict(X), 7), stats.norm.ppf(tau)
    h0 = (
        753 ** (-1 / 3)
        * 1.96 ** (2 / 3)
        * (1.5 * stats.norm.pdf(z) ** 2 / (2 * z**2 + 1)) ** (1 / 3)
    )
    h = min(e.std(), stats.iqr(e) / 1.34) * np.ptp(stats.norm.ppf([tau - h0, tau + h0]))
    bread = np.linalg.inv(DESIGN.T * (0.75 * np.maximum(1 - (e / h) ** 2, 0) / h) @ DESIGN)
    assert_allclose(
        ours.cov_, bread @ (DESIGN.T * (tau - (e <= 0)) ** 2 @ DESIGN) @ bread, rtol=1e-5
    )


def test_quantile_regression_with_many_ties_reaches_the_least_loss():
    y = MROZ["kidsge6"].to_numpy(float)
    ours, theirs = js.QuantileRegression().fit(X, y), QuantileRegressor(alpha=0).fit(X, y)
    assert ours.converged_
    assert np.abs(y - ours.predict(X)).sum() == pytest.approx(np.abs(y - theirs.predict(X)).sum())


def test_means_and_variances():
    mean, variance = js.Mean().fit(MROZ[COLUMNS]), js.Variance().fit(HOURS)
    assert mean.param_names_ == COLUMNS
    assert_allclose(mean.params_, X.mean(0))
    assert_allclose(mean.cov_, np.cov(X.T) / 753)
    assert variance.params_[0] == pytest.approx(HOURS.var(ddof=1))
    assert variance.stderr_[0] == pytest.approx(stats.sem((HOURS - HOURS.mean()) ** 2) * 753 / 752)
    counts = X[:, 0].astype(int)
    assert js.Variance().fit(HOURS, freq_weight=counts).params_[0] == pytest.approx(
        HOURS.repeat(counts).var(ddof=1)
    )


def test_quantiles_and_their_order_statistic_intervals():
    fit = js.Quantile([0.25, 0.5, 0.9]).fit(INCOME)
    assert_allclose(fit.params_, np.quantile(INCOME, [0.25, 0.5, 0.9], method="inverted_cdf"))
    for (_, ends), tau in zip(fit.conf_int().iterrows(), [0.25, 0.5, 0.9], strict=True):
        exact = stats.quantile_test(INCOME, p=tau).confidence_interval()
        assert_allclose(
            np.searchsorted(np.sort(INCOME), ends), np.searchsorted(np.sort(INCOME), exact), atol=3
        )
    lower = fit.conf_int()["lower"]
    assert (fit.test(value=lower - 1e-9)["p_value"] < 0.05).all()
    assert (fit.test(value=lower)["p_value"] >= 0.05).all()
    assert js.Quantile().fit([2] * 78 + [3] * 60 + [4] * 22).test(value=2)["p_value"].item() > 0.5
    assert js.Quantile(0.99).fit(INCOME[:30]).conf_int()["upper"].item() == np.inf
    assert js.Quantile().fit(np.full(20, 3)).conf_int().to_numpy().tolist() == [[3, 3]]
    assert_allclose(fit.bootstrap().stderr, fit.stderr_, rtol=0.3)


def test_a_u_statistic_against_all_pairs():
    weights = np.random.default_rng(0).exponential(size=753)
    fit = js.UStatistic(lambda a, b: jnp.abs(a - b), cov_type="HC0").fit(
        INCOME, sample_weight=weights
    )
    pairs, gaps = np.outer(weights, weights) * (1 - np.eye(753)), np.abs(INCOME[:, None] - INCOME)
    value = np.average(gaps, weights=pairs)
    assert fit.params_[0] == pytest.approx(value)
    assert_allclose(
        fit.influence()["value"] / 753,
        2 * (pairs * (gaps - value)).sum(1) / pairs.sum(),
        atol=1e-12,
    )
    assert fit.bootstrap().stderr.item() == pytest.approx(fit.stderr_[0], rel=0.1)
    slopes = js.UStatistic(lambda a, b: (a[1] - b[1]) / (a[0] - b[0])).fit(
        np.arange(9.0), 3 * np.arange(9.0)
    )
    assert slopes.params_[0] == pytest.approx(3)


def test_kendalls_tau():
    a, b = X[:, 0], X[:, 1]
    tied = js.KendallTau("b").fit(a, b)
    assert tied.params_[0] == pytest.approx(stats.kendalltau(a, b).statistic)
    left_out = [stats.kendalltau(np.delete(a, i), np.delete(b, i)).statistic for i in range(753)]
    assert tied.stderr_[0] == pytest.approx(np.std(left_out) * 752**0.5, rel=0.01)
    signs = np.sign(a[:, None] - a) * np.sign(b[:, None] - b)
    assert js.KendallTau().fit(X[:, :2]).params_[0] == pytest.approx(signs.sum() / 753 / 752)
    graded = MROZ["educ"].astype("category").cat.as_ordered().cat.rename_categories(str)
    assert js.KendallTau("b").fit(graded, b).params_ == tied.params_
    weights = np.random.default_rng(0).exponential(size=753)
    by_pairs = js.UStatistic(lambda p, q: jnp.sign(p - q).prod()).fit(
        X[:, :2], sample_weight=weights
    )
    by_sorting = js.KendallTau().fit(a, b, sample_weight=weights)
    assert_allclose(by_sorting.test(), by_pairs.test())
    assert_allclose(by_sorting.bootstrap(5).draws, by_pairs.bootstrap(5).draws)
    with pytest.raises(ValueError, match="random sample"):
        by_pairs.fit(np.ones((400_000, 2)))


IV = {"endogenous": "educ", "instruments": ["motheduc", "fatheduc"]}
WAGES = [
    WORKING["lwage"].to_numpy(),
    *(
        sm.add_constant(WORKING[c].to_numpy(float))
        for c in (["educ", "exper"], ["exper", "motheduc", "fatheduc"])
    ),
]


def test_two_stage_least_squares():
    ours = js.InstrumentalVariables(formula="lwage ~ educ + exper").fit(WORKING, **IV)
    y, x, z = WAGES
    fitted = z @ np.linalg.lstsq(z, x)[0]
    theirs = solved(lambda b: fitted.T * (y - x @ b), np.zeros(3))
    assert_allclose(ours.params_, theirs.theta, rtol=1e-6)
    assert_allclose(ours.cov_, theirs.variance, rtol=1e-6)
    assert ours.first_stage_f_["educ"] == pytest.approx(
        sm.OLS(x[:, 1], z).fit().f_test(np.eye(4)[2:]).fvalue
    )
    arrays = js.InstrumentalVariables().fit(x[:, 1:], y, endogenous=0, instruments=z[:, 2:])
    assert_allclose(arrays.params_, ours.params_)


def test_efficient_gmm_against_statsmodels():
    ours = js.InstrumentalVariables("gmm", formula="lwage ~ educ + exper").fit(WORKING, **IV)
    theirs = LinearIVGMM(*WAGES).fit(maxiter=50, wargs={"centered": False}, optim_args={"disp": 0})
    assert_allclose([ours.params_, ours.stderr_], [theirs.params, theirs.bse], rtol=1e-5)
    assert ours.j_test_.statistic == pytest.approx(theirs.jval, rel=1e-5)
    assert_allclose(ours.bootstrap().stderr, ours.stderr_, rtol=0.1)


def test_only_the_named_column_is_endogenous():
    frame = WORKING[["educ", "exper", "huseduc"]].assign(
        city=np.where(WORKING["city"], "yes", "no")
    )
    data = {"y": WORKING["lwage"], "instruments": WORKING[["motheduc", "fatheduc"]]}
    fit = js.InstrumentalVariables().fit(
        frame.rename(columns={"huseduc": "his educ"}), endogenous="educ", **data
    )
    assert fit.first_stage_f_.index.tolist() == ["educ"]
    with pytest.raises(ValueError, match="endogenous names 0"):
        fit.fit(frame, endogenous=0, **data)


def test_a_collapsed_huber_scale_is_reported():
    with pytest.warns(js.DataWarning, match="scale is 0"):
        js.HuberRegression().fit(X, INCOME * (np.arange(753) % 5 == 0))


def test_weak_and_missing_instruments():
    model = js.InstrumentalVariables(formula="lwage ~ educ + I(educ**2)")
    with pytest.raises(ValueError, match="2 endogenous columns need"):
        model.fit(WORKING, endogenous="educ", instruments="motheduc")
    with pytest.warns(js.DataWarning, match="weak"):
        model.set_params(formula="lwage ~ educ + exper").fit(
            WORKING, endogenous="educ", instruments=["age", "hushrs"]
        )


CITY = MROZ["city"].to_numpy(float)


@pytest.mark.parametrize("y", [INCOME, WORKS], ids=["continuous", "binary"])
def test_doubly_robust_against_delicatessen(y):
    ours = js.ATE().fit(X, y, treatment=np.where(CITY, "urban", "rural"))

    def by_arm(treated):
        return np.c_[
            DESIGN * np.reshape(1 - treated, (-1, 1)), DESIGN * np.reshape(treated, (-1, 1))
        ]

    theirs = solved(
        lambda t: ee_aipw(t, y, CITY, DESIGN, by_arm(CITY), by_arm(1), by_arm(0)), np.zeros(18)
    )
    assert_allclose(
        [ours.params_[0], ours.cov_.item()], [theirs.theta[0], theirs.variance[0, 0]], rtol=1e-6
    )
    assert_allclose(ours.means_, theirs.theta[[2, 1]], rtol=1e-6)
    assert ours.bootstrap(500).stderr.item() == pytest.approx(ours.stderr_[0], rel=0.12)


def test_inverse_weighting_against_delicatessen():
    def psi(t):
        p = expit(DESIGN @ t[2:])
        return np.vstack(
            [
                CITY / p * (INCOME - t[0] - t[1]),
                (1 - CITY) / (1 - p) * (INCOME - t[1]),
                DESIGN.T * (CITY - p),
            ]
        )

    ours, theirs = js.ATE("ipw").fit(X, INCOME, treatment=CITY), solved(psi, np.zeros(7))
    assert_allclose(
        [ours.params_[0], ours.cov_.item()], [theirs.theta[0], theirs.variance[0, 0]], rtol=1e-6
    )


def test_a_level_with_no_events_is_no_error_in_the_outcome_model():
    rows, y = np.c_[X[:, :3], X[:, 3] > 1], np.where(WORKS * (X[:, 3] < 2), "yes", "no")
    robust, weighted = (
        js.ATE(method).fit(rows, y, treatment=CITY) for method in ("doubly_robust", "ipw")
    )
    assert robust.converged_
    assert_allclose(robust.conf_int(), weighted.conf_int(), atol=0.01)


def test_overlap():
    with pytest.raises(ValueError, match=r"propensity: x2.*separation"):
        js.ATE("ipw").fit(X, INCOME, treatment=X[:, 2] > 40)
    with pytest.warns(js.DataWarning, match="Poor overlap.*effective sample sizes"):
        js.ATE("ipw").fit(X, INCOME, treatment=X[:, 2] + 8 * CITY > 47)


# The checks fit separated, collinear and saturated data, which need a penalty and no leverage.
PENALISED = {"penalty": 0.001, "cov_type": "HC0"}
INTERPOLATES = {"check_sample_weight_equivalence_on_dense_data": "has more columns than rows"}


@parametrize_with_checks(
    [
        js.GLM(**PENALISED),
        js.GLM("binomial", **PENALISED),
        js.HuberRegression(**PENALISED),
        js.QuantileRegression(),
    ],
    expected_failed_checks=lambda estimator: {} if isinstance(estimator, js.GLM) else INTERPOLATES,
)
@pytest.mark.filterwarnings("ignore::jaxstat.DataWarning", "ignore::jaxstat.ConvergenceWarning")
def test_estimator_checks(estimator, check):
    check(estimator)
