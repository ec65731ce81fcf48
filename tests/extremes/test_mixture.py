"""Nearly every sample has 500 to 700 positive values, so that the tests share compiled code."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.base import clone

from benchmarks.extremes_coverage import Clustered
from benchmarks.extremes_speed import scipy_loop
from jaxstat import ExtremeValueMixture
from jaxstat.extremes import designs
from jaxstat.extremes.estimator.dependence import design_effect
from jaxstat.extremes.estimator.empirical import Empirical
from jaxstat.extremes.estimator.sample import Cells, Tally
from jaxstat.frontend.warnings import DataWarning
from tests.extremes import plain

DESIGN = designs.jump(900)
DATES = pd.date_range("2001", periods=900)


@pytest.fixture(scope="module")
def x():
    return DESIGN.sample(0)["x"]


@pytest.fixture(scope="module")
def fit(x):
    return ExtremeValueMixture().fit(x)


@pytest.fixture(scope="module")
def draws(fit):
    return fit.bootstrap(200)


def test_the_default_is_one_coherent_law(x, fit):
    assert fit.loglik_ == pytest.approx(plain.loglik(x, fit.law_))
    assert fit.score(x) == pytest.approx(fit.loglik_ / len(x))
    plain.assert_maximum(x, fit.law_, ["zero_mass", "bulk_shape", "bulk_scale", "tail_mass"])
    table = fit.profile_
    assert fit.law_.tail_shape == pytest.approx(table["weight"] @ table["tail_shape"])
    # The density jumps at 10.
    assert table["weight"][table.index < 8].mean() < table["weight"].mean() / 2
    p = np.array([[0.5, 0.8], [0.99, 0.9999]])
    assert_allclose(plain.cdf(fit.quantile(p), fit.law_), p)
    assert_allclose([fit.cdf(fit.value_at_risk(p)), 1 - fit.sf(fit.quantile(p))], [p, p])
    assert fit.return_level(100) == pytest.approx(fit.quantile(0.99))
    edges = fit.quantile(0.6), fit.threshold_, np.inf
    mean = sum(
        integrate.quad(lambda v: v * plain.pdf(v, fit.law_), *edges[i : i + 2])[0] for i in (0, 1)
    )
    assert fit.expected_shortfall(0.6) == pytest.approx(mean / 0.4)
    assert np.mean(fit.sample(4000, 0) > fit.quantile(0.9)) == pytest.approx(0.1, abs=0.015)


def test_the_profile_and_its_refits_match_scipy(x):
    model = ExtremeValueMixture("profile").fit(x)
    data = x, model.profile_.index.to_numpy()
    assert_allclose(model.params_, scipy_loop(data)[0], rtol=1e-3)
    assert model.loglik_ == pytest.approx(plain.loglik(x, model.law_))
    assert model.threshold_ == pytest.approx(10, abs=1)
    assert_allclose(model.bootstrap(16).draws, scipy_loop(data, n_draws=16)[0], atol=3e-3)

    with pytest.warns(DataWarning, match="leaves out the 2.. zeros"):
        positive = ExtremeValueMixture("profile", zero_mass=False).fit(x)
    assert_allclose(positive.params_, model.params_[1:])
    with pytest.warns(DataWarning, match="end of the candidates"):
        ExtremeValueMixture("profile", threshold_range=(0.5, 0.7)).fit(x[x < 25] ** 2)


def test_a_fixed_threshold_with_a_continuous_density(x):
    def continuous(law):
        bulk, factor, _, mass = plain.parts(law)
        return law._replace(tail_scale=mass / (factor * bulk.pdf(law.threshold)))

    model = ExtremeValueMixture(10, continuous=True, tail_mass="bulk").fit(x)
    law = model.law_._replace(tail_mass=None)
    assert law.threshold == 10
    assert law.tail_scale == pytest.approx(continuous(law).tail_scale)
    plain.assert_maximum(x, law, ["bulk_shape", "bulk_scale", "tail_shape"], continuous)
    assert model.aic_ == pytest.approx(2 * 4 - 2 * plain.loglik(x, law))


def test_the_local_search_climbs_from_the_90_percent_quantile(x):
    model = ExtremeValueMixture("local").fit(x)
    start = np.sort(x)[-91]
    assert model.loglik_ == pytest.approx(plain.loglik(x, model.law_))
    with pytest.warns(DataWarning, match="end of the candidates"):
        at_start = ExtremeValueMixture("profile", candidates=[start, *np.linspace(5, 6, 24)]).fit(x)
    assert model.loglik_ > at_start.profile_["loglik"][start]
    assert model.threshold_ == pytest.approx(10, abs=0.5)
    rounded = ExtremeValueMixture("local").fit(np.where(x > 8, x.round(), x))
    assert rounded.threshold_ % 1 == pytest.approx(0.5)


def test_return_level_intervals_cover():
    design, hits = designs.paper(800), []
    truth = design.quantile(1 - 1 / 8000)
    for seed in range(30):
        draws = ExtremeValueMixture().fit(**design.sample(seed)).bootstrap(64)
        _, lower, upper = draws.return_level(8000).iloc[0]
        hits.append(lower < truth < upper < 30 * lower)
    assert sum(hits) >= 26


def test_intervals_reach_a_tail_that_starts_high():
    design = designs.jump(900, tail_scale=1.5, threshold=15)  # with 25 values in the tail
    truth = design.quantile(1 - 1 / 9000)
    tops = [Empirical(design.sample(seed)["x"], None) for seed in range(200)]
    lower, upper = np.hstack([top.level_ends(np.array([1 / 9000]), 0.025) for top in tops])
    assert np.mean((lower < truth) & (truth < upper)) > 0.92
    assert np.median(upper / lower) < 4
    # Here the fit takes the tail for a bounded one, and so do its refits.
    draws = ExtremeValueMixture().fit(tops[4].x).bootstrap(64)
    ends = [draws.return_level(9000, method=m)["upper"].item() for m in ("percentile", "mirrored")]
    assert ends[0] < truth < ends[1] == pytest.approx(upper[4], rel=1e-12)


def test_clustered_values_need_no_dates(x):
    clustered = Clustered(DESIGN).sample(0)["x"]
    draws, ordered = (ExtremeValueMixture().fit(v).bootstrap(16) for v in (clustered, np.sort(x)))
    assert "blocks of 30" in repr(draws)
    assert "independent values" in repr(ordered)
    # A value that comes four times tells no more than once.
    once, repeated = Empirical(x, None), Empirical(x.repeat(4), 60)
    assert design_effect(repeated.x > 10, 60) == pytest.approx(4, rel=0.25)
    assert_allclose(*(one.level_ends(np.array([0.1]), 0.025) for one in (once, repeated)), 0.02)


def test_long_records_allow_for_the_models_bias():
    design, periods = designs.lognormal(10**6), np.array([2, 10**6])
    truth, hits = design.quantile(1 - 1 / periods), {"mirrored": 0, "percentile": 0}
    for seed in range(6):
        draws = ExtremeValueMixture().fit(**design.sample(seed)).bootstrap(48)
        for method in hits:
            _, lower, upper = draws.return_level(periods, method=method).to_numpy().T
            hits[method] += (lower < truth) & (truth < upper) & (upper < 3 * lower)
    assert (hits["mirrored"] >= 5).all()
    assert (hits["percentile"] < hits["mirrored"]).all()


@pytest.mark.parametrize("resample", ["iid", "blocks", "parametric"])
def test_a_bootstrap_grows(fit, resample):
    few, whole = (fit.bootstrap(count, resample=resample) for count in (5, 16))
    few.return_level(1000)
    grown = pickle.loads(pickle.dumps(few)).extend(11)
    assert_allclose(grown.draws, whole.draws)
    assert_allclose(grown.return_level([3, 1000]), whole.return_level([3, 1000]))


def test_values_far_from_zero(x, fit):
    shifted = ExtremeValueMixture().fit(np.where(x > 0, x + 1e6, 0))
    # Only the bulk should change, as the gamma becomes a normal law.
    common = ["tail_scale", "tail_shape"]
    assert len(shifted.profile_) > 20
    kept = np.isin(fit.profile_["n_exceedances"], shifted.profile_["n_exceedances"])
    assert_allclose(shifted.profile_[common], fit.profile_[common][kept], atol=1e-6)
    # The likelihood's maximum matches the bulk's mean.
    levels = np.linspace(np.mean(x == 0), np.mean(x + 1e6 <= shifted.threshold_), 4001)[1::2]
    bulk = x[(x > 0) & (x + 1e6 <= shifted.threshold_)]
    assert shifted.quantile(levels).mean() - 1e6 == pytest.approx(bulk.mean(), abs=1e-3)


def test_intervals(x, fit, draws):
    assert draws.draws["threshold"].nunique() > 3
    assert draws.stderr["zero_mass"] == pytest.approx((0.3 * 0.7 / 900) ** 0.5, rel=0.2)
    ends, plainer = (draws.return_level([5, 5000], method=m) for m in ("mirrored", "percentile"))
    assert_allclose(ends["estimate"], fit.return_level([5, 5000]))
    assert (ends["lower"] <= plainer["lower"]).all()
    assert ends.loc[5000, "upper"] > plainer.loc[5000, "upper"]
    ranked = stats.quantile_test(x, p=0.8).confidence_interval()
    assert ends.loc[5, "lower"] == min(ranked.low, plainer.loc[5, "lower"])
    assert ends.loc[5, "upper"] == max(ranked.high, plainer.loc[5, "upper"])
    assert_allclose(draws.value_at_risk([0.8, 0.9998]), ends)
    one_sided = draws.return_level(5000, alpha=0.025, alternative="less").iloc[0]
    assert (one_sided["lower"], one_sided["upper"]) == (-np.inf, ends.loc[5000, "upper"])
    assert (draws.expected_shortfall([0.8, 0.9998]).to_numpy() > ends.to_numpy()).all()
    parametric = fit.bootstrap(64, resample="parametric")
    assert_allclose(parametric.stderr["zero_mass"], draws.stderr["zero_mass"], rtol=0.3)
    assert "from the fitted model" in repr(parametric)


def test_dates_give_years_and_blocks(x, fit):
    spells = pd.Series(np.sort(x), DATES)
    model = ExtremeValueMixture().fit(spells.sample(frac=1, random_state=0))
    assert model.return_level(years=10) == pytest.approx(fit.return_level(3652.5))
    blocks, iid = (model.bootstrap(64, resample=r).stderr["zero_mass"] for r in (None, "iid"))
    assert blocks > 3 * iid
    with pytest.raises(ValueError, match="per_year"):
        ExtremeValueMixture().fit(spells.drop(DATES[5:50])).return_level(years=10)
    with pytest.warns(DataWarning):
        wet = ExtremeValueMixture(zero_mass=False, per_year=365.25).fit(x)
    assert wet.return_level(years=10) == pytest.approx(model.return_level(years=10))


def test_containers_units_and_pickles(x, fit, draws, compilations):
    frame = pl.DataFrame({"day": DATES.to_numpy(), "<b>$": x})
    for data in list(x), x[:, None], frame, pd.Series([None, *x], dtype="Float64"):
        assert_allclose(ExtremeValueMixture(missing="drop").fit(data).params_, fit.params_)
    for unit in 1e-150, 1e12:
        assert_allclose(
            clone(fit).fit(unit * x).params_, fit.params_ * unit ** np.r_[0, 0, 1, 1, 1, 0, 0]
        )
    clone(fit).fit(x[:800])
    assert not compilations
    assert "&lt;b&gt;$" in clone(fit).fit(frame).summary()._repr_html_()
    assert pickle.loads(pickle.dumps(fit)).quantile(0.99) == fit.quantile(0.99)
    assert pickle.loads(pickle.dumps(draws)).conf_int().equals(draws.conf_int())


def test_a_million_rounded_values():
    rng = np.random.default_rng(0)
    exact = stats.genpareto.rvs(0.1, scale=25, size=10**6, random_state=rng)
    model = ExtremeValueMixture().fit(exact.round())
    assert model.threshold_ % 1 == 0.5
    assert model.quantile(0.9999) == pytest.approx(stats.genpareto.ppf(0.9999, 0.1, 0, 25), 0.02)
    assert "more than chance" in repr(model.summary())  # rounding made zeros of the gamma's peak


def test_cells_keep_the_likelihood():
    x = np.append(np.random.default_rng(0).lognormal(size=200_000), [0, 0])
    cells = Cells.of(Tally.of(x), np.array([2.0, 5.0]), exact=False)
    points, weights = cells.sample[:2]
    assert len(points) < 3000
    for threshold in 2.0, 5.0:
        law = DESIGN.law._replace(threshold=threshold)
        assert weights @ np.log(plain.pdf(points, law)) == pytest.approx(plain.loglik(x, law), 1e-9)
    assert (np.bincount(cells.find(x)) == cells.counts).all()


def test_capped_values_warn(x):
    with pytest.warns(DataWarning, match="capped"):
        model = ExtremeValueMixture().fit(x.clip(0, 20))
    assert np.isfinite(model.loglik_)


def test_plots(x, fit, draws):
    thresholds, means = fit.plot_mean_excess().lines[0].get_data()
    assert_allclose(means, [(x[x > u] - u).mean() for u in thresholds])
    top = np.sort(x)[::-1]
    k, shapes = fit.plot_pickands().lines[0].get_data()
    assert_allclose(2**shapes, (top[k - 1] - top[2 * k - 1]) / (top[2 * k - 1] - top[4 * k - 1]))
    thresholds, shapes = fit.plot_stability()[0].lines[0].get_data()
    shape = stats.genpareto.fit(x[x > thresholds[9]], floc=thresholds[9])[0]
    assert shapes[9] == pytest.approx(shape, abs=1e-3)
    expected, observed = fit.plot_qq().lines[1].get_data()
    assert_allclose([expected[0], observed[0]], [fit.quantile(1 - 0.5 / 900), top[0]])
    periods, levels = fit.plot_return_levels(draws).lines[0].get_data()
    assert_allclose(levels, fit.return_level(periods))
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, lambda x: np.append(x, -99), "1 negative values, down to -99"),
        ({}, lambda x: np.append(x, np.nan), "NaN"),
        ({}, lambda x: x[:20], "too few values"),
        ({}, lambda x: 0 * x, "0 are positive"),
        ({}, lambda x: np.ceil(x).clip(0, 4), "4 of those distinct"),
        ({}, lambda x: np.c_[x, x], "one column"),
        ({}, lambda x: DATES, "numbers"),
        ({"threshold": 50}, np.copy, "leaves . exceedances"),
        ({"threshold": -1}, np.copy, "positive"),
        ({"threshold": "best"}, np.copy, "must be one of"),
        ({"threshold": 10, "candidates": [9]}, np.copy, "only with"),
        ({"threshold": "average", "continuous": True}, np.copy, "cannot be continuous"),
        ({"threshold": "local"}, lambda x: np.arange(2e5), "at most 100,000"),
        ({"threshold_range": (5, 20)}, np.copy, "use candidates"),
        ({"per_year": 0}, np.copy, "per_year"),
    ],
)
def test_bad_fits(x, options, change, message):
    with pytest.raises(ValueError, match=message):
        ExtremeValueMixture(**options).fit(change(x))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.quantile(99), "between 0 and 1"),
        (lambda fit: fit.expected_shortfall(1), "below 1"),
        (lambda fit: fit.return_level(0.01), "at least one observation"),
        (lambda fit: fit.return_level(10, years=10), "either"),
        (lambda fit: fit.bootstrap(block=500), "at most half"),
        (lambda fit: clone(fit).quantile(0.5), "not fitted"),
    ],
)
def test_bad_questions(fit, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(fit)
