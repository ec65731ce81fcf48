"""The detector against a NumPy loop, its stream against its batches, and its error rates."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import jaxstat as js
from benchmarks import outliers_coverage, outliers_peer
from jaxstat.outliers import designs

FALLING = np.geomspace(0.9, 1e-6, 600)


def streamed(detector, values):
    return np.array([detector.update(value) for value in values])


def hostile(values):
    """With missing and infinite values, a fill value that sticks, and a jump."""
    values = values.copy()
    values[[3, 40, 41]], values[[50, 60, 70]] = np.nan, [np.inf, -np.inf, 1e30]
    values[100:250] = 9.97e36
    values[420:] += 1e6
    return values


@pytest.mark.parametrize("partial", [True, False])
def test_a_numpy_loop_agrees(clean, later, partial):
    detector = js.OutlierDetector(partial=partial).fit(clean)
    bandwidth, threshold = outliers_peer.calibrate(clean)
    assert detector.bandwidth_ == bandwidth
    assert_allclose(detector.threshold_, threshold, rtol=1e-4)
    expected = outliers_peer.direct_loop(
        np.append(clean, later), 200, bandwidth, threshold, partial
    )
    found = detector.detect(later)
    assert_allclose(found.residuals, expected, atol=1e-10)
    assert_array_equal(found.flags, np.abs(expected) > threshold)


def test_each_of_many_series_is_treated_as_if_alone(sample):
    many = js.OutlierDetector().fit(sample.calibration)
    found = many.detect(sample.series)
    assert len(set(many.bandwidth_)) > 1
    for column in range(10):
        one = js.OutlierDetector().fit(sample.calibration[:, column])
        assert_allclose(found.scores[:, column], one.detect(sample.series[:, column]).scores)
    assert_array_equal(streamed(many, sample.series), found.flags)
    assert_allclose(many.last_update()["score"], found.scores[-1])


def test_series_that_are_shared_among_cores_keep_their_order(sample):
    expected = js.OutlierDetector().fit(sample.calibration).detect(sample.series).scores
    picks = np.random.default_rng(0).integers(10, size=150)
    detector = js.OutlierDetector().fit(sample.calibration[:, picks])
    assert_allclose(detector.detect(sample.series[:, picks]).scores, expected[:, picks])


@pytest.mark.parametrize(
    "options",
    [{}, {"partial": False}, {"horizon": math.inf}, {"alpha": FALLING}],
    ids=lambda o: "".join(o),
)
def test_update_and_detect_agree_and_scores_match_flags(clean, later, options):
    detector = js.OutlierDetector(**options).fit(clean)
    for values in later, hostile(later):
        found = detector.reset().detect(values)
        assert found.flags.sum() > 10
        assert_array_equal(streamed(detector, values), found.flags)
        assert_array_equal(found.flags, np.abs(found.residuals) > found.thresholds)
        assert_array_equal(found.flags, found.scores < found.levels)
        last = found.residuals[-1], found.thresholds[-1], found.scores[-1]
        assert_allclose(detector.last_update(), last, atol=1e-7)


def test_a_stream_survives_pickling_and_mixes_with_batches(clean, later):
    detector = js.OutlierDetector(FALLING).fit(clean)
    expected = detector.detect(later)
    first = streamed(detector, later[:70])
    detector = pickle.loads(pickle.dumps(detector))
    second = detector.detect(later[70:450], advance=True)
    third = streamed(detector, later[450:])
    assert_array_equal(np.concatenate([first, second.flags, third]), expected.flags)
    assert_allclose(second.scores, expected.scores[70:450])
    assert detector.n_seen_ == 600
    assert_array_equal(detector.detect(later).flags, expected.flags)  # from the calibration again
    with pytest.raises(ValueError, match="600 levels"):
        detector.update(1.0)
    assert not hasattr(clone(detector), "threshold_")


def test_a_stream_needs_constant_memory(detector, clean):
    sizes = []
    for _ in range(3):
        streamed(detector, np.resize(clean, 8192))
        sizes.append(len(pickle.dumps(detector)))
    assert max(sizes) - min(sizes) < 100


@pytest.mark.parametrize("jump", [1, 1e12])
def test_a_level_shift_is_flagged_and_then_absorbed(detector, clean, jump):
    values = np.random.default_rng(0).normal(clean[-20:].mean(), 0.05, 600)
    values[100:] += jump
    values[400] += 2
    flagged = np.flatnonzero(detector.detect(values).flags)
    assert flagged[0] == 100
    assert flagged[-2] < 100 + detector.bandwidth_ - 1
    assert flagged[-1] == 400


def test_an_outlier_on_a_steep_trend_is_flagged_in_its_own_row():
    """Cross-validation picks the narrowest bandwidth here."""
    values = np.random.default_rng(0).normal(0.3 * np.arange(800)[:, None], size=(800, 32))
    values[250::100] += 10
    flags = js.OutlierDetector().fit(values[:200]).detect(values[200:]).flags
    assert flags[50::100].mean() > 0.5
    assert flags[50::100].sum() > 0.98 * flags.sum()


def test_a_horizon_shares_out_the_level(clean, later):
    def levels(horizon):
        return js.OutlierDetector(0.06, horizon=horizon).fit(clean).detect(later).levels

    assert_allclose(levels(None), 0.06)
    assert_allclose(levels(1001), 0.01)
    assert_allclose(levels(math.inf), np.repeat([1, 1 / 4, 1 / 9], 200) * 0.06 / (np.pi**2 / 6))


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (-1e200, 0), (1, 1e10)])
def test_units_do_not_matter(detector, clean, later, scale, offset):
    moved = js.OutlierDetector().fit(scale * clean + offset)
    assert_allclose(moved.threshold_, abs(scale) * detector.threshold_, rtol=1e-3)
    expected = detector.detect(later).flags
    assert_array_equal(moved.detect(scale * later + offset).flags, expected)
    assert_array_equal(streamed(moved, scale * later + offset), expected)


def test_new_sizes_compile_nothing(detector, clean, later, compilations):
    js.OutlierDetector().fit(clean).detect(later)
    compilations.clear()
    js.OutlierDetector(0.2, random_state=1).fit(clean[:181]).detect(later[:401])
    assert not compilations


@pytest.mark.filterwarnings("ignore::jaxstat.frontend.warnings.DataWarning")
@pytest.mark.parametrize(
    ("law", "n_series", "power"),
    [("normal", 96, 0.97), ("exponential", 96, 0.87), ("pareto4", 480, 0.35)],
)
def test_level_and_power(law, n_series, power):
    clean = designs.sample(200, n_series, law=law, contamination=0, random_state=0)
    detector = js.OutlierDetector().fit(clean.calibration)
    tested = clean.series[:600]
    assert outliers_coverage.block_alarms(detector.detect(tested).flags, 200).mean() < 0.03
    dirty = designs.sample(200, 96, law=law, random_state=1)
    dirty = dirty._replace(series=dirty.series[:600], outliers=dirty.outliers[:600])
    assert outliers_coverage.flags_of(dirty)[dirty.outliers].mean() > power


@pytest.mark.filterwarnings("ignore::jaxstat.frontend.warnings.DataWarning")
def test_coarse_rounding_and_rare_counts_raise_no_false_alarms():
    rng = np.random.default_rng(0)
    values = np.hstack([np.round(rng.normal(0, 0.5, (800, 16))), rng.poisson(0.1, (800, 16))])
    values[-1] = 200
    flags = js.OutlierDetector().fit(values[:200]).detect(values[200:]).flags
    assert flags[-1].all()
    assert not flags[:-1].any()


@pytest.mark.filterwarnings("ignore::jaxstat.frontend.warnings.DataWarning")
def test_the_papers_table():
    ours = outliers_coverage.paper_row(100, "normal", 96)
    assert_allclose(ours, outliers_coverage.PUBLISHED[100, "normal"], atol=3)
