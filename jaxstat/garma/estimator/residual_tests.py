"""Tests on residuals: for a martingale difference, for normality, and for autocorrelation.

SciPy supplies the normality statistics. Its p-values take the mean and variance as known, or need
simulation, so these come from the approximations that R's nortest uses.
"""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import fft, special, stats

Test = tuple[float, float]  # a statistic and its p-value

_BLOCK_FLOATS = 2_000_000
_MOST_ROWS_FOR_PAIRS = 20_000
_ROOT_5 = np.sqrt(5)

# Each piece is its upper end, and polynomial coefficients with the constant first.
_ANDERSON_DARLING = (
    (0.2, (-13.436, 101.14, -223.73)),
    (0.34, (-8.318, 42.796, -59.938)),
    (0.6, (0.9177, -4.279, -1.38)),
    (10, (1.2937, -5.709, 0.0186)),
)
_CRAMER_VON_MISES = (
    (0.0275, (-13.953, 775.5, -12542.61)),
    (0.051, (-5.903, 179.546, -1515.29)),
    (0.092, (0.886, -31.62, 10.897)),
    (1.1, (1.111, -34.242, 12.832)),
)
_LILLIEFORS = (
    (0.302, (1,)),
    (0.5, (2.76773, -19.828315, 80.709644, -138.55152, 81.218052)),
    (0.9, (-4.901232, 40.662806, -97.490286, 94.029866, -32.355711)),
    (1.31, (6.198765, -19.558097, 23.186922, -12.234627, 2.423045)),
    (np.inf, (0,)),
)


def dominguez_lobato(
    residuals: np.ndarray, lags: int, n_draws: int, rng: np.random.Generator
) -> tuple[Test, Test]:
    """The Cramér-von Mises and Kolmogorov-Smirnov forms, with p-values from a wild bootstrap."""
    n = len(residuals)
    if lags > 1 and n > _MOST_ROWS_FOR_PAIRS:
        raise ValueError(
            f"With several lags the martingale test compares all pairs of rows, and takes at most "
            f"{_MOST_ROWS_FOR_PAIRS:,}, not {n:,}. Use martingale_lags=1."
        )
    centred = residuals - residuals.mean()
    past = np.lib.stride_tricks.sliding_window_view(centred[:-1], lags)
    sums = _sums_below_sorted(past[:, 0]) if lags == 1 else partial(_sums_below_pairs, past)

    def statistics(values: np.ndarray) -> np.ndarray:
        values = values - values.mean(1, keepdims=True)
        below, squares = sums(values[:, lags:]), (values**2).sum(1)
        return np.array(
            [(below**2).sum(1) / squares / len(past), np.abs(below).max(1) / np.sqrt(squares)]
        )

    observed = statistics(centred[None])
    above, block = np.zeros(2), max(1, _BLOCK_FLOATS // n)
    for start in range(0, n_draws, block):
        low = rng.random((min(block, n_draws - start), n)) < (_ROOT_5 + 1) / (2 * _ROOT_5)
        wild = np.where(low, 1 - _ROOT_5, 1 + _ROOT_5) / 2
        above += (statistics(centred * (wild - wild.mean(1, keepdims=True))) > observed).sum(1)
    return (observed[0, 0], above[0] / n_draws), (observed[1, 0], above[1] / n_draws)


def normality(residuals: np.ndarray) -> dict[str, Test]:
    """Four tests that ignore the mean and the scale. Shapiro-Francia stops at 5,000 values."""
    n = len(residuals)
    z = np.sort(stats.zscore(residuals, ddof=1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # about its p-values, which go unused
        anderson = stats.anderson(z).statistic
    cramer = stats.cramervonmises(z, "norm").statistic
    distance = stats.ks_1samp(z, special.ndtr, method="asymp").statistic
    tests = {
        "Anderson-Darling": (
            anderson,
            _p_value(anderson * (1 + 0.75 / n + 2.25 / n**2), _ANDERSON_DARLING),
        ),
        "Cramér-von Mises": (cramer, _p_value(cramer * (1 + 0.5 / n), _CRAMER_VON_MISES)),
        "Lilliefors": (distance, _lilliefors(distance, n)),
    }
    return tests | ({"Shapiro-Francia": _shapiro_francia(z)} if n <= 5000 else {})


def ljung_box(residuals: np.ndarray, lags: int, n_fitted: int) -> Test:
    n = len(residuals)
    statistic = (
        n * (n + 2) * (autocorrelations(residuals, lags) ** 2 / (n - np.arange(1, lags + 1))).sum()
    )
    return statistic, special.chdtrc(lags - n_fitted, statistic)


def autocorrelations(values: np.ndarray, lags: int) -> np.ndarray:
    size = fft.next_fast_len(2 * len(values), real=True)
    products = fft.irfft(np.abs(fft.rfft(values - values.mean(), size)) ** 2, size)
    return products[1 : lags + 1] / products[0]


def _sums_below_sorted(past: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function for the sums over rows whose past is at most each row's. Ties share the last."""
    order = np.argsort(past)
    last_tied = past[order].searchsorted(past[order], "right") - 1
    return lambda values: values[:, order].cumsum(1)[:, last_tied]


def _sums_below_pairs(past: np.ndarray, values: np.ndarray) -> np.ndarray:
    blocks = np.array_split(past, 1 + past.size * len(past) // _BLOCK_FLOATS)
    return np.hstack([values @ (past[:, None] <= block).all(2) for block in blocks])


def _p_value(statistic: float, pieces: tuple) -> float:
    """The first two pieces give log(1 − p), and the others log p, which is level past the end."""
    statistic = min(statistic, pieces[-1][0])
    place = np.searchsorted([end for end, _ in pieces[:-1]], statistic, "right")
    log = polyval(statistic, pieces[place][1])
    return -np.expm1(log) if place < 2 else np.exp(log)


def _lilliefors(distance: float, n: int) -> float:
    size = min(n, 100)
    scaled = distance * (n / size) ** 0.49 * np.sqrt(size + 2.78019)
    constant = -0.122119 + 0.974598 / np.sqrt(size) + 1.67997 / size
    p_value = np.exp(polyval(scaled, (constant, 2.99587, -7.01256)))
    if p_value <= 0.1:
        return p_value
    adjusted = distance * (np.sqrt(n) - 0.01 + 0.85 / np.sqrt(n))
    return next(polyval(adjusted, terms) for end, terms in _LILLIEFORS if adjusted <= end)


def _shapiro_francia(ordered: np.ndarray) -> Test:
    n = len(ordered)
    statistic = np.corrcoef(ordered, normal_scores(n))[0, 1] ** 2
    u, v = np.log(n), np.log(np.log(n))
    z = (np.log1p(-statistic) + 1.2725 - 1.0521 * (v - u)) / (1.0308 - 0.26758 * (v + 2 / u))
    return statistic, special.ndtr(-z)


def normal_scores(n: int) -> np.ndarray:
    return special.ndtri((np.arange(1, n + 1) - 3 / 8) / (n + 1 / 4))
