from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxstat import CGDRO, DataWarning, coverage
from jaxstat.dro import designs


@pytest.mark.parametrize(
    ("design", "theta", "gamma"),
    [
        (designs.regular(), 0.453, 0.5),
        (designs.boundary(), 0.037, 0.026),
        (designs.boundary(20), 0.046, 0.032),
        (designs.near_tied(), 0.495, 0.5),
        (designs.multiclass(), 0.323, 1 / 3),
    ],
)
def test_true_values_of_the_designs(design, theta, gamma):
    assert design.truth[0] == pytest.approx(theta, abs=3e-3)
    assert design.solution.gamma[0] == pytest.approx(gamma, abs=3e-3)


def test_the_union_covers_at_a_near_tie_where_wald_does_not():
    intervals = {
        "union": lambda fit: fit.infer(method="perturbation", random_state=fit.random_state),
        "wald": lambda fit: fit.infer(method="wald"),
    }
    estimator = CGDRO(fit_intercept=False, n_repeats=1)
    study = coverage(designs.near_tied(), estimator, 120, intervals=intervals)
    first = study.to_frame().xs("x0", level="parameter")
    assert first["coverage"]["union"] >= 0.97
    assert first["coverage"]["wald"] < 0.92
    assert_allclose(first["median_length"], [0.81, 0.41], rtol=0.1)

    rng = np.random.default_rng(np.random.SeedSequence([0, 0]).spawn(10)[9])
    data = designs.near_tied().sample(rng)
    alone = estimator.set_params(random_state=int(rng.integers(2**31))).fit(**data)
    assert_allclose(study.estimates[9], alone.params_, atol=1e-7)


class StudentMean:
    """A user's own estimator, which refuses some samples."""

    def __init__(self, refuse_above=np.inf):
        self.refuse_above = refuse_above

    def fit(self, x):
        if x[0] > self.refuse_above:
            raise ValueError("too high")
        self.params_, self.x = [x.mean()], x

    def conf_int(self, alpha):
        return pd.DataFrame([stats.ttest_1samp(self.x, 0).confidence_interval(1 - alpha)])


NORMAL = SimpleNamespace(truth=[0], sample=lambda rng: (rng.normal(size=5),))


def test_an_exact_interval_covers_at_its_level():
    study = coverage(NORMAL, StudentMean(), 1000, alpha=0.2)
    row = study.to_frame().iloc[0]
    assert row["coverage"] == pytest.approx(0.8, abs=3 * row["mc_error"])
    assert study.rmse.item() == pytest.approx(5**-0.5, rel=0.07)


def test_failures_count_as_misses():
    with pytest.warns(DataWarning, match="count as misses"):
        study = coverage(NORMAL, StudentMean(0), 200, alpha=1e-6)
    assert 70 < study.n_failed < 130
    assert study.to_frame()["coverage"].item() == pytest.approx(1 - study.n_failed / 200)
    assert "too high" in str(study)
    with pytest.raises(ValueError, match=r"Every replication failed.*too high"):
        coverage(NORMAL, StudentMean(-np.inf), 3)
