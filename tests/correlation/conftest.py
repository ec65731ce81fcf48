"""Most tests have at most eight nodes, which the front end pads to one compiled size."""

import numpy as np
import pytest


@pytest.fixture
def cycle():
    """A target on the 4-cycle, and its edges."""
    target = np.zeros((4, 4))
    target[[0, 1, 2, 0], [1, 2, 3, 3]] = 0.9, 0.8, -0.3, 0.7
    return target + target.T + np.eye(4), (target + target.T) != 0
