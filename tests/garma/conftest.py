import pytest

from jaxstat import GARMA
from tests.garma.plain import RAIN, VOLUME


@pytest.fixture(scope="session")
def fit():
    return GARMA().fit(VOLUME, RAIN)
