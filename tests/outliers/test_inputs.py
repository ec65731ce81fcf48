"""Series as people hold them, and input with no right answer."""

import math

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import jaxstat as js
from jaxstat.frontend.warnings import DataWarning

CALENDARS = {
    "days": pd.date_range("2020-01-01", periods=800, tz="Europe/Berlin"),
    "hours": pd.date_range("2020-03-15", periods=800, freq="h", tz="Europe/Berlin"),
    "working days": pd.bdate_range("2020-01-01", periods=800),
    "month ends": pd.date_range("1950-01-31", periods=800, freq="ME"),
    "quarters": pd.period_range("1800Q1", periods=800, freq="Q"),
    "jitter": pd.to_datetime(1e9 + np.arange(800) + np.sin(np.arange(800.0) ** 2) / 10, unit="s"),
}
NAMES = ["<b>", "$a$", *"cdefghij"]


@pytest.mark.parametrize("calendar", CALENDARS)
def test_a_gap_in_the_dates_is_a_run_of_missing_values(clean, later, calendar):
    values = np.append(clean, later)
    values[[20, 90, 91, 200, 201, 260, *range(300, 307), *range(400, 530)]] = np.nan
    expected = js.OutlierDetector().fit(values[:200]).detect(values[200:])
    series = pd.Series(values, CALENDARS[calendar])
    detector, rest = js.OutlierDetector().fit(series[:200].dropna()), series[200:].dropna()
    found = detector.detect(rest)
    assert found.flags.index.equals(rest.index)
    assert_allclose(found.scores, expected.scores[~np.isnan(values[200:])])
    assert found.outliers.index.equals(series.index[200:][expected.flags])
    for date, value in rest[:102].items():  # to just after a gap
        assert detector.update(value, date) == found.flags[date]
    assert_allclose(detector.last_update()["residual"], found.residuals.iloc[101])
    detector.update(rest.iloc[102])
    assert_allclose(detector.detect(rest[103:], advance=True).scores, found.scores[103:])


def test_dates_must_go_forward(clean, later):
    series = pd.Series(np.append(clean, later), CALENDARS["days"])
    detector = js.OutlierDetector().fit(series[:200])
    for wrong, message in [
        (series, "does not come after"),
        (series[:199:-1], "unsorted"),
        (series.iloc[[200, 200]], "repeated"),
        (series[200:].tz_localize(None), "time zone"),
    ]:
        with pytest.raises(ValueError, match=message):
            detector.detect(wrong)
    with pytest.raises(ValueError, match="does not come after"):
        detector.update(1.0, series.index[199])
    assert detector.n_seen_ == 0


def test_containers(detector, clean, later):
    expected, dates = detector.detect(later).flags, CALENDARS["working days"].to_numpy()
    for hold in list, pl.Series, lambda x: x[:, None], lambda x: pd.Series(x, dtype="Float64"):
        assert_array_equal(
            js.OutlierDetector().fit(hold(clean)).detect(hold(later)).flags, expected
        )
    frame = pl.DataFrame({"day": dates, "x": np.append(clean, later)})
    flags = js.OutlierDetector().fit(frame[:200]).detect(frame[200:]).flags
    assert_array_equal(flags, expected)
    assert_array_equal(flags.index, dates[200:])
    assert [detector.update(x) for x in (None, pd.NA, np.float32(9), [9], 9)] == [0, 0, 1, 1, 1]


def test_series_are_matched_by_name_and_shown_as_typed(sample):
    first, rest = (pd.DataFrame(part, columns=NAMES) for part in sample[:2])
    detector = js.OutlierDetector().fit(first)
    found = detector.detect(rest[NAMES[::-1]])
    assert found.flags.equals(detector.detect(rest).flags)
    row = rest.iloc[0].mask(rest.columns == "c", 9)[::-1].to_dict()
    assert detector.update(row).equals(found.flags.iloc[0].mask(rest.columns == "c", True))
    assert_array_equal(found.outliers["score"], found.scores.to_numpy()[found.flags])
    assert_array_equal(detector.summary().to_frame()["threshold"], found.thresholds.iloc[0])
    assert "&lt;b&gt;" in found._repr_html_()
    top, _ = found.plot("$a$")
    assert top.get_ylabel() == "$a$"
    assert_array_equal(top.lines[1].get_ydata(), rest["$a$"][found.flags["$a$"]])
    plt.close()
    for call, message in [
        (lambda: detector.detect(rest[NAMES[1:]]), "lacks the columns"),
        (lambda: detector.detect(sample.series[:, :3]), "has 3 series"),
        (lambda: detector.update({"c": 1}), "lacks the series"),
        (lambda: detector.update(1.0), "each of 10 series"),
        (found.plot, "must name one column"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_series_that_cannot_be_calibrated_are_named_and_spare_the_rest(sample):
    values = sample.calibration.copy()
    values[:, 1], values[25:, 2], values[77, 3] = 5, np.nan, 100
    with pytest.warns(DataWarning) as caught:
        detector = js.OutlierDetector().fit(values)
    expected = "[2] has fewer than 30", "[1] has no noise", "[3] seems to hold an outlier"
    assert all(text in str(one.message) for text, one in zip(expected, caught, strict=True))
    found = detector.detect(sample.series)
    assert np.isnan(found.scores[:, 1:3]).all()
    assert not found.flags[:, 1:3].any()
    assert not detector.update(np.full(10, 1e3))[1:3].any()
    usual = js.OutlierDetector().fit(sample.calibration)
    assert_array_equal(detector.threshold_[4:], usual.threshold_[4:])


@pytest.mark.parametrize("rows", [[0], [199], [30, 31, 90, 150]])
def test_gross_outliers_are_left_out_of_the_calibration(clean, later, rows):
    dirty, holed = clean.copy(), clean.copy()
    dirty[rows], holed[rows] = clean[rows] + np.geomspace(1, 1e9, len(rows)), np.nan
    with pytest.warns(DataWarning, match=f"outlier, first at {rows[0]}"):
        detector = js.OutlierDetector().fit(dirty)
    expected = js.OutlierDetector().fit(holed).detect(later)
    assert_array_equal(detector.detect(later).scores, expected.scores)


def test_a_jump_in_the_calibration_is_named(clean):
    with pytest.warns(DataWarning, match="jump or outliers, near 120"):
        js.OutlierDetector().fit(clean + 5 * (np.arange(200) >= 120))


@pytest.mark.parametrize("hold", [np.array, pd.Series, lambda x: np.array(x)[:, None]])
def test_a_result_keeps_its_own_values(detector, later, hold):
    values = hold(later.copy())
    found = detector.detect(values)
    values[:] = 0
    assert_array_equal(found.outliers["value"], later[found.flags])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 1}, "alpha"),
        ({"alpha": [0.1, 0]}, "alpha"),
        ({"alpha": [0.1], "horizon": math.inf}, "list of levels"),
        ({"horizon": 0}, "horizon"),
        ({"bandwidth": 5}, "at least 6"),
        ({"bandwidth": [2, 10], "rule": "published"}, "at least 3"),
        ({"bandwidth": []}, "bandwidth"),
        ({"bandwidth": 201}, "200 rows"),
        ({"rule": "paper"}, "published"),
        ({"partial": "yes"}, "partial"),
    ],
)
def test_bad_options(clean, options, message):
    with pytest.raises(ValueError, match=message):
        js.OutlierDetector(**options).fit(clean)


def test_bad_data(clean):
    for values, message in [
        (clean[:29], "at least 30"),
        (np.append(clean, np.inf), "1 infinite"),
        (np.ones(200), "no noise"),
        (np.full(200, np.nan), "fewer than 30"),
        (pd.DataFrame({"x": clean, "site": "a"}), "site"),
    ]:
        with pytest.raises(ValueError, match=message):
            js.OutlierDetector().fit(values)
    with pytest.raises(NotFittedError):
        js.OutlierDetector().update(1.0)
