"""Generalised linear models and their variances, against statsmodels and brute force."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import linalg, stats

from jaxstat import GLM, HAC, DataWarning, Mean, MEstimator
from tests.mestimation.data import CLUSTERS, COLUMNS, DESIGN, HOURS, MROZ, WORKS, X

families, links = sm.families, sm.families.links
KIDS, OFFSET = MROZ["kidsge6"].to_numpy(float), np.log(MROZ["huseduc"].to_numpy(float))
WEIGHTS = np.random.default_rng(0).integers(1, 4, len(X))
NEWTON = {"method": "newton", "tol": 1e-13, "maxiter": 200, "disp": 0}


def assert_same(ours, theirs, rtol=1e-6):
    assert_allclose(ours.params_, np.ravel(theirs.params, "F"), rtol=rtol)
    assert_allclose(ours.stderr_, np.ravel(theirs.bse, "F"), rtol=rtol)


@pytest.mark.parametrize(
    ("options", "y", "family"),
    [
        ({"family": "gaussian"}, HOURS, families.Gaussian()),
        ({"family": "binomial"}, WORKS, families.Binomial()),
        ({"family": "binomial"}, HOURS / 5000, families.Binomial()),
        ({"family": "binomial", "link": "probit"}, WORKS, families.Binomial(links.Probit())),
        ({"family": "poisson"}, KIDS, families.Poisson()),
        ({"family": "gamma"}, MROZ["faminc"].to_numpy(float), families.Gamma(links.Log())),
    ],
)
def test_families_with_weights_and_an_offset(options, y, family):
    ours = GLM(**options, cov_type="HC0").fit(X, y, sample_weight=WEIGHTS, offset=OFFSET)
    model = sm.GLM(y, DESIGN, family, offset=OFFSET, var_weights=WEIGHTS)
    theirs = model.fit(start_params=model.fit(tol=1e-12).params, cov_type="HC0", **NEWTON)
    assert_same(ours, theirs)
    binomial = options["family"] == "binomial"
    means = (
        ours.predict_proba(X, offset=OFFSET)[:, 1] if binomial else ours.predict(X, offset=OFFSET)
    )
    assert_allclose(means, theirs.fittedvalues, rtol=1e-6)
    with pytest.raises(ValueError, match="had an offset"):
        ours.predict(X)


def test_negative_binomial():
    y = MROZ["exper"].to_numpy(float)
    ours = GLM("negative_binomial", cov_type="HC0").fit(X[:, [0, 2, 3]], y)
    model = sm.NegativeBinomial(y, DESIGN[:, [0, 1, 3, 4]])
    theirs = model.fit(model.fit(maxiter=500, disp=0).params, cov_type="HC0", **NEWTON)
    table = ours.test(of=lambda params: params.at[-1].set(jnp.exp(params[-1])))
    assert_allclose(table[["estimate", "stderr"]].T, [theirs.params, theirs.bse], rtol=1e-6)
    with pytest.raises(ValueError, match="no overdispersion"):
        GLM("negative_binomial", cov_type="HC0").fit(X[:, [0, 2, 3]], WORKS)


def test_multinomial():
    codes = np.digitize(HOURS, [1, 1500])
    ours = GLM("multinomial", cov_type="HC0").fit(X, np.array(["a", "b", "c"])[codes])
    theirs = sm.MNLogit(codes, DESIGN).fit(cov_type="HC0", **NEWTON)
    assert_same(ours, theirs)
    assert_allclose(ours.predict_proba(X), theirs.predict(), atol=1e-8)
    assert ours.param_names_[5] == "c: Intercept"


LINE = np.arange(1.0, 9)[:, None], np.array([1, 3, 2, 5, 4, 8, 6, 12])


@pytest.mark.parametrize(
    ("cov_type", "groups", "stderr"),
    [
        ("HC0", None, 0.258249),
        ("HC1", None, 0.298200),
        ("HC2", None, 0.323153),
        (None, None, 0.407029),
        ("CR1", np.arange(8) // 2, 0.150463),
        (HAC("bartlett", 3), None, 0.164291),
    ],
)
def test_eight_points(cov_type, groups, stderr):
    fit = GLM(cov_type=cov_type).fit(*LINE, groups=groups)
    assert (fit.params_[1], fit.stderr_[1]) == pytest.approx((1.297619, stderr), abs=1e-6)


@pytest.mark.parametrize("cov_type", ["HC2", "HC3"])
def test_leverage_in_a_logit_by_both_routes(cov_type):
    theirs = sm.GLM(WORKS, DESIGN, families.Binomial()).fit(tol=1e-13)
    scale = (1 - theirs.get_hat_matrix_diag()) ** (-1 if cov_type == "HC3" else -0.5)
    d = theirs.model.score_obs(theirs.params) @ theirs.cov_params() * scale[:, None]
    for family in "binomial", "multinomial":  # one index, and full matrices
        assert_allclose(GLM(family, cov_type=cov_type).fit(X, WORKS).cov_, d.T @ d, rtol=1e-6)


@pytest.mark.parametrize("cov_type", ["HC2", "HC3"])
def test_leverage_among_many_rows(cov_type):
    """The first block of rows is summed as a series, and the one with the far row is not."""
    rng = np.random.default_rng(0)
    x, y = np.c_[np.ones(2500), rng.normal(size=2500)], rng.normal(size=2500)
    x[-1, 1] = 100
    ours = MEstimator(lambda b, x, y: (y - x @ b) ** 2, np.zeros(2), cov_type=cov_type)
    theirs = sm.OLS(y, x).fit(cov_type=cov_type)
    assert_allclose(ours.fit(x, y).cov_, theirs.cov_params(), rtol=1e-9)
    x[:, 1], x[5], y[5] = 0, (0, 1), 0  # its residual is exactly zero
    with pytest.raises(ValueError, match="some row has leverage 1"):
        ours.fit(x, y)


def test_the_cluster_jackknife_is_the_default_and_leaves_clusters_out():
    fit = GLM().fit(X, HOURS, groups=CLUSTERS)
    moves = [
        linalg.lstsq(DESIGN[c != CLUSTERS], HOURS[c != CLUSTERS])[0] - fit.params_
        for c in range(12)
    ]
    assert_allclose(fit.cov_, np.transpose(moves) @ moves * 11 / 12)
    assert_allclose(fit.conf_int()["upper"], fit.params_ + stats.t.ppf(0.975, 11) * fit.stderr_)
    assert_allclose(GLM(cov_type="CR3").fit(X, HOURS, groups=CLUSTERS).cov_, fit.cov_ * 12 / 11)


def test_the_jackknife_with_few_clusters_and_many_columns():
    rng = np.random.default_rng(0)
    rows, y, groups = rng.normal(size=(600, 70)), rng.normal(size=600), np.arange(600) % 3
    fit = GLM(fit_intercept=False).fit(rows, y, groups=groups)
    moves = (
        np.array([linalg.lstsq(rows[groups != g], y[groups != g])[0] for g in range(3)])
        - fit.params_
    )
    assert_allclose(fit.cov_, moves.T @ moves * 2 / 3, atol=1e-12)


def test_bell_mccaffrey():
    bread, residuals = linalg.inv(DESIGN.T @ DESIGN), sm.OLS(HOURS, DESIGN).fit().resid
    d = []
    for own in (c == CLUSTERS for c in range(12)):
        root = linalg.fractional_matrix_power(
            np.eye(own.sum()) - DESIGN[own] @ bread @ DESIGN[own].T, -0.5
        )
        d.append(bread @ DESIGN[own].T @ root.real @ residuals[own])
    assert_allclose(
        GLM(cov_type="CR2").fit(X, HOURS, groups=CLUSTERS).cov_, np.transpose(d) @ d, rtol=1e-6
    )


@pytest.mark.parametrize("cov_type", ["CR0", "CR1"])
def test_clusters_in_a_logit(cov_type):
    options = {"groups": CLUSTERS, "use_correction": cov_type == "CR1"}
    theirs = sm.Logit(WORKS, DESIGN).fit(cov_type="cluster", cov_kwds=options, **NEWTON)
    assert_same(GLM("binomial", cov_type=cov_type).fit(X, WORKS, groups=CLUSTERS), theirs)


def test_two_way_clusters_by_column_name():
    frame = MROZ.assign(a=np.arange(753) % 40, b=MROZ["husage"])
    ours = GLM(formula="hours ~ educ + city").fit(frame, groups=["a", "b"])
    groups = {"groups": frame[["a", "b"]].to_numpy()}
    assert_same(
        ours, smf.ols("hours ~ educ + city", frame).fit(cov_type="cluster", cov_kwds=groups)
    )
    assert f"t({frame['b'].nunique() - 1})" in str(ours.summary())


def test_an_indefinite_two_way_variance_is_floored():
    rows, columns = np.divmod(np.arange(16), 4)
    with pytest.warns(DataWarning, match="indefinite"):
        assert Mean().fit((-1.0) ** (rows + columns), groups=np.c_[rows, columns]).stderr_ == 0


@pytest.mark.parametrize("kernel", ["quadratic_spectral", "parzen", "bartlett"])
def test_hac_with_andrews_bandwidth(kernel):
    series = stats.zscore(
        np.convolve(np.random.default_rng(0).normal(size=300), [1, 0.7, 0.5], "valid")
    )
    n, rho = len(series), series[1:] @ series[:-1] / (series[:-1] @ series[:-1])
    first, second = 4 * rho**2 / (1 - rho**2) ** 2, 4 * rho**2 / (1 - rho) ** 4
    lags = np.abs(np.subtract.outer(range(n), range(n))) + 1e-3 * np.eye(n)
    if kernel == "bartlett":
        weights = np.maximum(1 - lags / (1.1447 * (first * n) ** (1 / 3)), 0)
    elif kernel == "parzen":
        x = lags / (2.6614 * (second * n) ** 0.2)
        weights = np.where(x <= 0.5, 1 - 6 * x**2 + 6 * x**3, 2 * np.maximum(1 - x, 0) ** 3)
    else:
        z = 1.2 * np.pi * lags / (1.3221 * (second * n) ** 0.2)
        weights = 3 * (np.sinc(z / np.pi) - np.cos(z)) / z**2
    np.fill_diagonal(weights, 1)
    assert_allclose(
        Mean(cov_type=HAC(kernel)).fit(series).cov_.item(), series @ weights @ series / n**2
    )


@pytest.mark.parametrize(
    ("cov_type", "groups"), [("HC1", None), ("HC3", None), ("CR1", CLUSTERS), (None, CLUSTERS)]
)
def test_frequency_weights_are_repeated_rows(cov_type, groups):
    weighted = GLM(cov_type=cov_type).fit(X, HOURS, freq_weight=WEIGHTS, groups=groups)
    rows = np.repeat(np.arange(len(X)), WEIGHTS)
    repeated = GLM(cov_type=cov_type).fit(
        X[rows], HOURS[rows], groups=None if groups is None else groups[rows]
    )
    assert_allclose(weighted.test(), repeated.test(), rtol=1e-7)


def test_wald_tests_and_the_delta_method():
    ours = GLM(formula=f"hours ~ {' + '.join(COLUMNS)}", cov_type="HC1").fit(MROZ)
    theirs = smf.ols(f"hours ~ {' + '.join(COLUMNS)}", MROZ).fit(cov_type="HC1")
    assert_allclose(ours.test()["p_value"], theirs.pvalues, rtol=1e-6)
    joint, expected = (
        ours.wald_test(["educ", {"age": 1, "exper": 1}], [5, 0]),
        theirs.wald_test("educ = 5, age + exper = 0", scalar=True),
    )
    assert joint == pytest.approx((expected.statistic, 2, expected.pvalue))
    assert ours.wald_test(["educ", "educ"]) == pytest.approx(ours.wald_test("educ"))

    b, V = theirs.params.to_numpy(), theirs.cov_params().to_numpy()
    slope = np.array([0, 1 / b[2], -b[1] / b[2] ** 2, 0, 0])
    ratio = ours.test(of=lambda params: {"ratio": params[1] / params[2]}, alternative="less").loc[
        "ratio"
    ]
    assert ratio["stderr"] == pytest.approx(np.sqrt(slope @ V @ slope))
    assert (ratio["lower"], ratio["upper"]) == pytest.approx(
        (-np.inf, b[1] / b[2] + 1.644854 * ratio["stderr"])
    )

    assert ours.conf_int(of=lambda params: 2 * params).index.tolist() == ours.param_names_

    clustered = GLM(cov_type="CR1").fit(X, HOURS, groups=CLUSTERS)
    expected = (
        sm.OLS(HOURS, DESIGN)
        .fit(cov_type="cluster", cov_kwds={"groups": CLUSTERS})
        .f_test(np.eye(5)[[1, 3]])
    )
    assert clustered.wald_test(["x0", "x2"]).p_value == pytest.approx(expected.pvalue)
    with pytest.raises(ValueError, match="3 clusters can test at most 2"):
        GLM(cov_type="CR1").fit(X, HOURS, groups=CLUSTERS % 3).wald_test()


def test_a_simultaneous_band_of_independent_means_is_sidaks():
    fit = Mean().fit(linalg.hadamard(64)[:, 1:6])
    assert_allclose(
        fit.conf_int(simultaneous=True)["upper"] / fit.stderr_,
        stats.norm.ppf(0.5 + 0.95**0.2 / 2),
        rtol=5e-3,
    )


def test_influence_is_the_effect_of_leaving_a_row_out():
    frame = pd.DataFrame(X, index=np.arange(753) + 100)
    fit = GLM("binomial").fit(frame, WORKS)
    for row in 0, 500:
        change = (
            GLM("binomial").fit(np.delete(X, row, 0), np.delete(WORKS, row)).params_ - fit.params_
        )
        assert_allclose(
            change / fit.stderr_, -fit.influence().loc[row + 100] / 753 / fit.stderr_, atol=2e-3
        )


def test_units_change_only_the_units():
    scale = np.array([1e8, 1e-6, 1, 1])
    plain, moved = (
        GLM().fit(x, y).test()[1:] for x, y in [(X, HOURS), ((X + 2020) * scale, 1e9 + 1e4 * HOURS)]
    )
    assert_allclose(moved["stderr"] * scale / 1e4, plain["stderr"], rtol=1e-7)
    assert_allclose(moved["p_value"], plain["p_value"], rtol=1e-6)


def test_a_large_sample_starts_from_a_pilot_and_ends_at_the_same_answer():
    rng = np.random.default_rng(0)
    rows = np.c_[rng.normal(size=60_000), np.arange(60_000) >= 59_950]  # the pilot sees no ones
    y = rng.random(60_000) < stats.logistic.cdf(rows.sum(1))
    for columns in rows, rows[::-1]:
        theirs = sm.Logit(y, sm.add_constant(columns)).fit(cov_type="HC0", **NEWTON)
        assert_same(GLM("binomial", cov_type="HC0").fit(columns, y), theirs)


def test_exact_and_constant_data_give_zero_width():
    assert_allclose(
        GLM().fit(X, X @ [1, 2, 0, 0]).conf_int(),
        np.repeat([[0], [1], [2], [0], [0]], 2, 1),
        atol=1e-9,
    )
    assert Mean().fit(np.full(10, 0.1)).conf_int().to_numpy().tolist() == [[0.1, 0.1]]


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"family": "binomial"}, {"y": X[:, 0] > 12}, r"'x0'.*perfect separation.*penalty"),
        ({"family": "binomial"}, {"y": WORKS * (X[:, 3] == 0)}, r"'x3'.*separation"),
        ({"family": "poisson"}, {"y": KIDS * (X[:, 3] == 0)}, r"'x3'.*separation"),
        ({"family": "binomial"}, {"y": KIDS}, "multinomial"),
        ({"family": "binomial"}, {"y": 0 * KIDS}, "one class"),
        ({"family": "gamma"}, {}, "y must be positive"),
        ({"family": "poisson"}, {"y": -KIDS}, "y must be 0 or more"),
        ({"family": "tweedie"}, {}, "family must be one of"),
        ({"link": "probit"}, {}, "link, for family 'gaussian'"),
        ({}, {"X": np.c_[X[:, :3], X[:, 0] + X[:, 1]]}, r"\['x0', 'x1', 'x3'\] are collinear"),
        ({}, {"X": np.c_[X[:, :3], np.arange(753) == 5]}, "some row has leverage 1"),
        (
            {},
            {"X": np.c_[X[:, :3], CLUSTERS == 5], "groups": CLUSTERS},
            "some cluster has leverage 1.*CR1",
        ),
        ({}, {"groups": 0 * CLUSTERS}, "one cluster"),
        ({}, {"groups": CLUSTERS[1:]}, "groups has 752 rows"),
        ({}, {"freq_weight": OFFSET}, "whole numbers"),
        ({}, {"y": np.array(["a", "b", "c"])[CLUSTERS % 3]}, "y must hold numbers"),
        ({}, {"X": MROZ[COLUMNS], "groups": MROZ["age"][::-1]}, "indexes of X and groups"),
        (
            {"cov_type": "HAC"},
            {"y": pd.Series(HOURS, pd.to_datetime(np.r_[:700, 800:853], unit="D"))},
            "gap after 1971-12-01",
        ),
        ({"cov_type": "CR1"}, {}, "Without groups, cov_type must be"),
        ({"cov_type": "HC3"}, {"groups": CLUSTERS}, "With groups, cov_type must be"),
        (
            {"cov_type": "HAC", "missing": "drop"},
            {"y": np.where(CLUSTERS == 3, np.nan, HOURS)},
            "unbroken series",
        ),
        (
            {"cov_type": "HAC"},
            {"y": pd.Series(HOURS, pd.to_datetime(CLUSTERS, unit="D"))},
            "unsorted or repeated",
        ),
    ],
)
def test_bad_input_is_named(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        GLM(**options).fit(**{"X": X, "y": HOURS} | arguments)


def test_missing_rows_leave_the_weights_and_groups_too():
    frame = MROZ.assign(w=WEIGHTS, g=CLUSTERS)
    model = GLM(formula="lwage ~ educ", missing="drop")
    dropped, complete = (
        model.fit(rows, sample_weight="w", groups="g").test() for rows in (frame, frame.dropna())
    )
    assert_allclose(dropped, complete)
