"""Simulation designs: the true values of ten actions, and their estimates' standard errors."""

import numpy as np

STDERR = np.arange(1, 11) / 100
WINNERS = {
    "flat": np.full(10, 0.5),
    "precise best": np.r_[0.6, np.full(9, 0.5)],
    "noisy best": np.r_[np.full(9, 0.5), 0.8],
}
