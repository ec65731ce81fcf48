from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit, ndtri, softmax

from jaxstat import CGDRO
from jaxstat.dro import designs
from tests.helpers import BINARY, THREE_CLASSES, with_ones

DATA = BINARY.sample(0)
methods = pytest.mark.parametrize("method", ["perturbation", "wald", "bootstrap"])


@cache
def model():
    return CGDRO().fit(**DATA)


@cache
def inferred(method="perturbation"):
    return model().infer(method=method)


@methods
def test_sets_are_nested_and_hold_the_estimate(method):
    ends = np.array(
        [inferred(method).conf_int(alpha) for alpha in (0.5, 0.1, 0.05, 0.011, 0.01, 0.005)]
    )
    assert (np.diff(ends[..., 0], axis=0) < 0).all()
    assert (np.diff(ends[..., 1], axis=0) > 0).all()
    assert ((ends[2, :, 0] < model().params_) & (model().params_ < ends[2, :, 1])).all()


@methods
@pytest.mark.parametrize("alpha", [0.02, 0.05, 0.2])
@pytest.mark.parametrize(
    ("alternative", "end"), [("two-sided", "lower"), ("greater", "lower"), ("less", "upper")]
)
def test_the_p_value_at_an_end_is_alpha(method, alpha, alternative, end):
    result = inferred(method)
    ends = result.conf_int(alpha, alternative=alternative)
    p_values = result.test(value=ends[end], alternative=alternative)["p_value"]
    assert_allclose(p_values, alpha, atol=0.006 if method == "bootstrap" else 1e-9)
    assert np.isinf(ends).sum().sum() == (0 if alternative == "two-sided" else 4)


def test_p_values_stop_at_alpha0():
    assert inferred().test("x0", value=50)["p_value"].item() == 0.01
    assert (
        model().infer(method="perturbation", alpha0=0.001).test("x0", value=50)["p_value"].item()
        == 0.001
    )
    assert 0 < inferred("wald").test("x0", value=-2)["p_value"].item() < 1e-30


def test_every_way_to_write_a_contrast():
    expected = inferred().test([0, 1, -2, 0])
    assert expected.index.tolist() == ["x0 - 2 * x1"]
    assert expected["estimate"].item() == pytest.approx(model().params_ @ [0, 1, -2, 0])
    named = {"x1": -2, "x0": 1}
    for contrast in (
        named,
        [named],
        pd.Series(named),
        pd.DataFrame([named]),
        np.array([[0, 1, -2, 0]]),
    ):
        assert_allclose(inferred().test(contrast), expected)
    assert_allclose(inferred().conf_int(contrast=["x2", "x0"]), inferred().conf_int().iloc[[3, 1]])


def test_a_contrast_is_a_coefficient_of_recoded_columns():
    recode = np.array([[1, 1, 0], [0, 1, 0], [0, 0, 1]])  # x0's coefficient becomes β0 − β1
    exact = {"outcome_model": "none", "covariate_shift": False}
    plain = CGDRO(**exact).fit(**DATA).infer(method="wald")
    recoded = CGDRO(**exact).fit(**DATA | {k: DATA[k] @ recode for k in ("X", "X_target")})
    assert_allclose(
        plain.test({"x0": 1, "x1": -1}), recoded.infer(method="wald").test("x0"), rtol=1e-6
    )


def test_a_set_with_gaps_keeps_its_pieces():
    design = designs.logit([[1.1, 0, 0], [0, 1.1, 0], [3, 3, 3]], n=200, n_target=300)
    result = CGDRO().fit(**design.sample(1)).infer(3, method="perturbation", inflation=200)
    pieces, hull = result.pieces("x0", alpha=0.9), result.conf_int(0.9).loc["x0"]
    assert len(pieces) > 1
    assert (pieces["lower"].min(), pieces["upper"].max()) == pytest.approx(tuple(hull))
    in_gap = (pieces["upper"][0] + pieces["lower"][1]) / 2
    assert result.test("x0", in_gap)["p_value"].item() < 0.9


@methods
def test_odds_ratios_and_risks_are_mapped_contrasts(method):
    result, patients = inferred(method), DATA["X_target"][:5]
    assert_allclose(result.odds_ratios(0.1)[["lower", "upper"]], np.exp(result.conf_int(0.1)[1:]))
    risks = result.predict_interval(patients, 0.1)
    assert_allclose(risks["probability"], model().predict_proba(patients)[:, 1])
    assert_allclose(
        risks[["lower", "upper"]], expit(result.conf_int(0.1, contrast=with_ones(patients)))
    )


def test_multiclass_risks_follow_the_delta_method():
    data = THREE_CLASSES.sample(0)
    fit, patient = CGDRO().fit(**data), np.array([1, 0.5, -1])
    risks = fit.infer(method="wald").predict_interval([patient[1:]])
    rows = np.vstack(fit.influence()) / 300

    def log_odds(params):
        return logit(softmax(np.r_[0, params.reshape(2, 3) @ patient]))

    slopes = np.array(
        [(log_odds(fit.params_ + 1e-6 * e) - log_odds(fit.params_)) / 1e-6 for e in np.eye(6)]
    )
    upper = expit(log_odds(fit.params_) + ndtri(0.975) * np.linalg.norm(rows @ slopes, axis=0))
    assert_allclose(risks.xs("upper", axis=1, level=1).iloc[0], upper, rtol=2e-3)
    many = fit.infer(method="perturbation").predict_interval(np.tile(patient[1:], (5000, 1)))
    assert_allclose(many.iloc[-1], many.iloc[0])


def test_inflation_and_the_seed_change_the_draws():
    spread = [model().infer(inflation=x).weight_draws.std().sum() for x in (0, 1, 4)]
    assert spread == sorted(set(spread))
    assert not model().infer(random_state=1).draws.equals(inferred().draws)
    assert_allclose(model().infer(100).draws, inferred().draws[:100], atol=1e-8)
    assert 0.97 < inferred().kept.mean() < 1


def test_only_the_comparators_are_labelled_so():
    labelled = [
        "comparator" in str(inferred(method)) for method in ("perturbation", "wald", "bootstrap")
    ]
    assert labelled == [False, True, True]
    assert not hasattr(model(), "stderr_")


def test_plots_show_the_intervals_and_the_weights():
    result = inferred()
    bars = result.plot().collections[0].get_segments()
    assert_allclose([bar[:, 0] for bar in bars], result.conf_int())
    cloud = result.plot_weights().collections[0].get_offsets()
    assert_allclose(cloud[:, 0], result.weight_draws[result.kept].to_numpy().ravel())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: inferred().conf_int(5), "alpha must lie strictly between 0 and 1"),
        (lambda: inferred().conf_int(alternative="up"), "greater"),
        (lambda: inferred().test("age"), r"\['age'\], but the parameters are"),
        (lambda: inferred().test([1, 2]), "each of the 4 parameters"),
        (lambda: inferred().test([0, 0, 0, 0]), "all zeros"),
        (lambda: inferred().test(value=[1, 2]), "one per contrast"),
        (lambda: model().infer(method="bayes"), "perturbation"),
        (lambda: model().infer(0), "n_draws"),
        (lambda: model().infer(10**10), "GB"),
        (lambda: model().infer(inflation=-1), "inflation"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call()
