import pickle

import pytest

import jaxstat as js
from jaxstat.outliers import designs


@pytest.fixture(scope="session")
def sample():
    """Ten series of 200 clean values, and 600 more of which about 30 are outliers."""
    whole = designs.sample(200, 10, mean="waves", random_state=0)
    return designs.Sample(whole.calibration, whole.series[:600], whole.outliers[:600])


@pytest.fixture(scope="session")
def clean(sample):
    return sample.calibration[:, 0]


@pytest.fixture(scope="session")
def later(sample):
    return sample.series[:, 0]


@pytest.fixture(scope="session")
def stored(clean):
    return pickle.dumps(js.OutlierDetector().fit(clean))


@pytest.fixture
def detector(stored):
    """Fitted to ``clean``, with a stream of its own."""
    return pickle.loads(stored)
