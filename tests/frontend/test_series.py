import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxstat import DataWarning
from jaxstat.frontend.forecasts import summarise_paths
from jaxstat.frontend.series import Timeline, as_series

MONTHS = pd.date_range("2020-01-01", periods=14, freq="MS")
INDEXES = {
    "month starts": MONTHS,
    "month ends": pd.date_range("2020-01-31", periods=14, freq="ME"),
    "mid-month": MONTHS + pd.Timedelta(days=14),
    "quarters": pd.period_range("2020Q1", periods=14, freq="Q"),
    "every other month": pd.period_range("2020-01", periods=28, freq="M")[::2],
    "weeks": pd.date_range("2020-01-05", periods=14, freq="W"),
    "days over a clock change": pd.date_range("2020-03-17", periods=14, tz="Europe/Paris"),
    "hours": pd.date_range("2020-01-01", periods=14, freq="6h"),
    "working days and a holiday": pd.bdate_range("2020-01-06", periods=15).delete(3),
    "years": pd.Index(range(1950, 2020, 5)),
}


def timeline(index):
    return Timeline.of(as_series(pd.Series(0.5, list(index)), "y").index, "y")


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_the_future_continues_the_labels(index):
    start = timeline(index[:11])
    assert list(start.future(3)) == list(index[11:])
    assert list(start.extended(index[11:], "new").index) == list(index)
    assert list(start.extended(pd.RangeIndex(3), "new").index) == list(index)


@pytest.mark.parametrize(
    "values",
    [
        pd.Series(0.5, MONTHS.date),
        pd.Series(0.5, MONTHS.strftime("%Y-%m")),
        pd.DataFrame({"when": MONTHS, "y": 0.5}),
        pl.DataFrame({"when": list(MONTHS.date), "y": 0.5}),
    ],
)
def test_dates_in_other_forms(values):
    frame = as_series(values, "y")
    assert list(frame) == ["y"]
    assert Timeline.of(frame.index, "y").future(1)[0] == pd.Timestamp("2021-03-01")


@pytest.mark.parametrize("name", list(INDEXES)[:8])
def test_broken_dates_are_named(name):
    index = INDEXES[name]
    with pytest.raises(ValueError, match=f"gap.*follows {index[4]}".replace("+", ".")):
        timeline(index.delete(5))
    with pytest.raises(ValueError, match="unsorted"):
        timeline(index[::-1])
    with pytest.raises(ValueError, match="repeated"):
        timeline(index.repeat(2))
    with pytest.raises(ValueError, match="followed by new have a gap"):
        timeline(index[:8]).extended(index[9:], "new")


def test_dropped_rows_give_a_warning():
    with pytest.warns(DataWarning, match="skips after 2"):
        assert list(timeline([0, 1, 2, 4]).future(1)) == [4]


def test_paths_give_numpys_quantiles():
    paths = np.random.default_rng(0).normal(size=(137, 3))
    table = summarise_paths(paths, pd.RangeIndex(3), 0.1)
    np.testing.assert_allclose(table.T, [paths.mean(0), *np.quantile(paths, [0.05, 0.95], axis=0)])
