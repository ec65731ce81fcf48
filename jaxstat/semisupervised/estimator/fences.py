"""Limits that keep a wild value, such as a missing-value code, out of the features."""

import numpy as np

from jaxstat.semisupervised.features import Fence

_GAP = 3  # a value this many times as far from the median as the one before it is cut off
_WITNESSES = 3  # labelled values this far out make a distance ordinary


def fence_of(labelled: np.ndarray, pooled: np.ndarray) -> Fence:
    """Both are (columns, rows), with each column sorted.

    The fence moves outwards from the labelled values for as long as the pooled ones leave no gap,
    so a heavy tail stays whole. Beyond a gap the labels say nothing, and a slope would only guess.
    """
    middle, tenth = pooled[:, pooled.shape[1] // 2], pooled.shape[1] // 10

    def reach(labelled: np.ndarray, pooled: np.ndarray) -> np.ndarray:
        """Of ascending distances from the middle."""
        witnessed = labelled[:, -min(_WITNESSES, labelled.shape[1])]
        distances = np.maximum(pooled[:, -tenth - 1 :], witnessed[:, None])
        gaps = np.pad(
            distances[:, 1:] > _GAP * distances[:, :-1], [(0, 0), (0, 1)], constant_values=1
        )
        return _GAP * distances[np.arange(len(distances)), gaps.argmax(1)]

    centre, ends = middle[:, None], tenth + _WITNESSES
    above = reach(labelled[:, -ends:] - centre, pooled[:, -ends:] - centre)
    below = reach(centre - labelled[:, :ends][:, ::-1], centre - pooled[:, :ends][:, ::-1])
    return Fence(middle - below, middle + above, middle)


def sorted_columns(*samples: np.ndarray) -> np.ndarray:
    """(columns, rows) of the samples together, whatever the shape of a row."""
    columns = np.concatenate([np.asarray(x).reshape(len(x), -1).T for x in samples], axis=1)
    return np.sort(np.ascontiguousarray(columns))
