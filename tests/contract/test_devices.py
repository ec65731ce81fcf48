"""Four CPU devices give the draws of one, in every family that has draws or batches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import jaxstat as js
from benchmarks.jobs import jobs_of
from jaxstat.frontend import batches

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
JOBS = jobs_of(300)
(X, LABELS), TARGET = JOBS["CGDRO"].data, JOBS["CGDRO"].named["X_target"]


def of_job(name):
    job = JOBS[name]

    def run(**where):
        fit = clone(job.estimator).set_params(**where).fit(*job.data, **job.named)
        return job.draws(fit, 40) if job.draws else job.answer(fit, X)

    return run


def outliers(**where):
    series = np.hstack([X, TARGET, X + TARGET])
    return js.OutlierDetector(**where).fit(series[:200]).detect(series[200:]).scores


def certified(**where):
    actions, box = np.linspace(0, 1, 12), js.Box([0, 1], [1, 2])
    return js.certify(lambda a, t: a * t[0] * t[1] - a**2, box, actions, **where).worst_case


FAMILIES = "CGDRO", "MaximinRegression", "MEstimator", "SemiSupervised", "GARMA", "KernelRidge"
RUNS = {
    name: of_job(name) for name in (*FAMILIES, "ExtremeValueMixture", "BIHTClassifier", "TARNet")
}
RUNS |= {
    "error_interval": lambda **where: js.error_interval(X, LABELS, n_draws=40, **where).draws,
    "OutlierDetector": outliers,
    "certify": certified,
    "sample_correlation": lambda **where: (
        js.sample_correlation(np.ones((5, 5)), 12, random_state=0, **where).matrix
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_four_devices_give_the_draws_of_one(name, monkeypatch):
    meshes, mesh = [], batches.Mesh
    monkeypatch.setattr(batches, "Mesh", lambda *a, **k: meshes.append(a) or mesh(*a, **k))
    single = RUNS[name](device="cpu:0")
    assert not meshes
    sharded = RUNS[name](device="cpu", batch_size=2)
    assert meshes
    assert_allclose(sharded, single, atol=1e-4 if name == "TARNet" else 1e-6)
