"""Independent streams of random numbers from one ``random_state``."""

from enum import IntEnum
from typing import NamedTuple
from zlib import crc32

import numpy as np


class Use(IntEnum):
    CALIBRATION_SCORES = 0
    TEST_SCORES = 1
    SMOOTHING = 2
    FOLDS = 3
    LEARNERS = 4


class Streams(NamedTuple):
    key: np.ndarray

    def generator(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([*self.key.tolist(), *stream])

    def seed(self) -> int:
        return int(self.generator(Use.LEARNERS).integers(2**31))

    def uniform(self, use: Use, rows: np.ndarray) -> np.ndarray:
        """A number for each row. The rows join the seed, or rows sent singly would share one."""
        some = np.ascontiguousarray(rows[:: max(1, len(rows) // 1000)], np.float64)
        return self.generator(use, crc32(some.data)).random(len(rows))
