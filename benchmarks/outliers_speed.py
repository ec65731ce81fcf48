"""The partial version with its calibration, beside NumPy loops over series and points."""

from functools import partial

import numpy as np

from benchmarks import outliers_peer
from benchmarks.harness import Case, timed


def simulate(seed, *, n, series, length=None):
    """The paper's design with normal noise and 5% of outliers, repeated up to ``length``."""
    from jaxstat.outliers import designs

    repeats = (length or 10 * n) // (10 * n)
    sample = designs.sample(n, series * repeats, random_state=seed)
    return sample.calibration[:, :series], np.vstack(np.hsplit(sample.series, repeats))


def detect(data, device):
    import jaxstat

    calibration, series = data
    found = jaxstat.OutlierDetector(device=device, progress=False).fit(calibration).detect(series)
    return np.reshape(found.flags, series.shape)


def update(data, device):
    import jaxstat

    calibration, series = data
    detector = jaxstat.OutlierDetector(device=device).fit(calibration)
    return np.array([detector.update(value) for value in series[:, 0].tolist()])[:, None]


def numpy_loop(data, *, loop, share=1):
    """A slow loop takes the first ``share`` of the values, and its time is scaled up."""
    n, columns = len(data[0]), np.vstack(data).T.copy()
    n_series, length = columns.shape
    taken = columns[: int(share * n_series)] if n_series > 1 else columns[:, : int(share * length)]

    def one(x):
        bandwidth, threshold = outliers_peer.calibrate(x[:n])
        return np.abs(loop(x, n, bandwidth, threshold)) > threshold

    found, seconds = timed(lambda: np.transpose([one(x) for x in taken]))
    flags = np.full(data[1].shape, np.nan)
    flags[: found.shape[0], : found.shape[1]] = found
    return flags, seconds * flags.size / found.size


def peers(share):
    return {
        "NumPy loop": partial(numpy_loop, loop=outliers_peer.direct_loop, share=share),
        "the same, tuned": partial(numpy_loop, loop=outliers_peer.tuned_loop),
    }


CASES = [
    Case(f"outliers-{name}", text, partial(simulate, **design), ours, peers(share), 0, rounds=3)
    for name, text, design, ours, share in [
        ("many", "1000 series of 2,200", {"n": 200, "series": 1000}, detect, 0.1),
        ("short", "300 series of 803", {"n": 73, "series": 300}, detect, 0.2),
        ("long", "one series of 365,365", {"n": 365, "series": 1, "length": 365_000}, detect, 0.2),
        ("one", "one series of 2,200", {"n": 200, "series": 1}, detect, 1),
        ("update", "300,000 updates", {"n": 200, "series": 1, "length": 300_000}, update, 0.2),
    ]
]
