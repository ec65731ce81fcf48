"""Variances from the rows' contributions d, for which θ̂ − θ* ≈ Σ d."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, sparse

from jaxstat.frontend.options import check_choice, check_non_negative
from jaxstat.frontend.series import is_dated
from jaxstat.frontend.units import Units
from jaxstat.frontend.warnings import warn

# Each type's power of (I − leverage)⁻¹.
BY_ROW = {"HC0": 0, "HC1": 0, "HC2": 0.5, "HC3": 1, "HAC": 0}
BY_CLUSTER = {"CR0": 0, "CR1": 0, "CR2": 0.5, "CR3": 1, "jackknife": 1}
TWO_WAY = "two-way"
# Andrews (1991): each kernel's order, and the constant of its best bandwidth.
_KERNELS = {"quadratic_spectral": (2, 1.3221), "bartlett": (1, 1.1447), "parzen": (2, 2.6614)}


@dataclass(frozen=True)
class HAC:
    """A ``cov_type`` for rows in time order, robust to heteroskedasticity and autocorrelation.

    Args:
        kernel: "quadratic_spectral", "bartlett" or "parzen".
        bandwidth: None is Andrews' automatic choice. Newey-West with L lags is "bartlett", L + 1.
    """

    kernel: str = "quadratic_spectral"
    bandwidth: float | None = None

    def __post_init__(self) -> None:
        check_choice("kernel", self.kernel, _KERNELS)
        if self.bandwidth is not None:
            check_non_negative("bandwidth", self.bandwidth)

    def choose_bandwidth(self, d: np.ndarray) -> float:
        """From an AR(1) fit to each column. Columns count equally, whatever their units."""
        if self.bandwidth is not None:
            return self.bandwidth
        power = (d[:-1] ** 2).sum(0)
        rho = np.clip((d[1:] * d[:-1]).sum(0)[power > 0] / power[power > 0], -0.97, 0.97)
        order, constant = _KERNELS[self.kernel]
        spectra = ((1 + rho) / (1 - rho)) ** 2
        roughness = 4 * rho**2 / (1 - rho) ** 2 / (1 + rho * (1 if order == 1 else -1)) ** 2
        return constant * (len(d) * spectra @ roughness / max(spectra.sum(), 1e-300)) ** (
            1 / (2 * order + 1)
        )

    def variance(self, d: np.ndarray) -> np.ndarray:
        n = len(d)
        x = np.arange(1, n) / max(self.choose_bandwidth(d), 1e-9)
        if self.kernel == "bartlett":
            weights = np.maximum(1 - x, 0)
        elif self.kernel == "parzen":
            weights = np.where(x < 0.5, 1 - 6 * x**2 + 6 * x**3, 2 * np.maximum(1 - x, 0) ** 3)
        else:
            y = 6 * np.pi * x / 5
            weights = 3 * (np.sin(y) / y - np.cos(y)) / y**2
        size = fft.next_fast_len(2 * n, real=True)
        spectrum = fft.rfft(np.r_[0, weights], size)[:, None] * fft.rfft(d, size, axis=0)
        lagged = d.T @ fft.irfft(spectrum, size, axis=0)[:n]
        return d.T @ d + lagged + lagged.T


class CovType(NamedTuple):
    """A ``cov_type`` that suits the data."""

    name: str
    hac: HAC | None
    units: Units
    most_df: float = np.inf  # if the variance rests on few rows, as a density does

    @classmethod
    def of(cls, cov_type: Any, units: Units, by_row: str, by_cluster: str) -> "CovType":
        """``by_row`` and ``by_cluster`` are the estimator's defaults."""
        hac = cov_type if isinstance(cov_type, HAC) else HAC() if cov_type == "HAC" else None
        name = (
            "HAC"
            if hac
            else [by_row, by_cluster, TWO_WAY][len(units.groups)]
            if cov_type is None
            else cov_type
        )
        check_choice("cov_type", name, [*BY_ROW, *BY_CLUSTER, TWO_WAY])
        suitable = [list(BY_ROW), list(BY_CLUSTER), [TWO_WAY, "CR1"]][len(units.groups)]
        if name not in suitable:
            situation = ["Without groups", "With groups", "With two columns of groups"][
                len(units.groups)
            ]
            raise ValueError(f"{situation}, cov_type must be one of {suitable}, not {name!r}.")
        if hac:
            check_series(units, "HAC")
        return cls(TWO_WAY if len(units.groups) == 2 else name, hac, units)

    @property
    def power(self) -> float:
        return (BY_ROW | BY_CLUSTER).get(self.name, 0)

    @property
    def df(self) -> float:
        """The degrees of freedom of t quantiles: infinite without clusters."""
        return min([self.most_df, *(float(way.max()) for way in self.units.groups)])

    def correction(self, n_parameters: int) -> float:
        """The factor for the degrees of freedom that the parameters take."""
        n, lost = self.units.n_observations, {"HC1": 0, "CR1": 1, TWO_WAY: 1}.get(self.name)
        if lost is None:
            return 1
        if n <= n_parameters:
            raise ValueError(f"{self.name} needs more rows than the {n_parameters} parameters.")
        return (n - lost) / (n - n_parameters)

    def factor(self, n_units: int, n_parameters: int) -> float:
        """From the sum of squares of independent units' contributions to the variance."""
        if self.name == "jackknife":
            return 1 - 1 / n_units
        clustered = self.name in ("CR1", TWO_WAY)
        return self.correction(n_parameters) * (n_units / (n_units - 1) if clustered else 1)

    def estimate(self, d: np.ndarray, n_parameters: int) -> np.ndarray:
        """``d`` is by row, except that adjusted contributions of clusters are by cluster."""
        groups = self.units.groups

        def clustered(codes: np.ndarray) -> np.ndarray:
            sums = sum_within(d, codes)
            return sums.T @ sums * self.factor(len(sums), n_parameters)

        if self.hac:
            return self.hac.variance(d)
        if self.name in ("CR0", "CR1"):
            return clustered(groups[0])
        if self.name == TWO_WAY:
            both = pd.factorize(groups[0].astype(np.int64) * len(d) + groups[1])[0]
            return _floored(clustered(groups[0]) + clustered(groups[1]) - clustered(both), d)
        if not groups and self.units.frequencies is not None:
            d = d / np.sqrt(self.units.frequencies)[:, None]
        return d.T @ d * self.factor(len(d), n_parameters)


def check_series(units: Units, subject: str) -> None:
    """Refuse rows that cannot be read as one series in time order."""
    kept, index = units.kept, units.index
    if units.frequencies is not None or not kept[kept.argmax() :][: units.n_rows].all():
        raise ValueError(
            f"{subject} needs an unbroken series, so rows inside it cannot be missing, have zero "
            "weight, or have a freq_weight."
        )
    if not is_dated(index) or len(index) < 2:
        return
    steps = np.diff(index.asi8)
    if not ((steps > 0).all() or (steps < 0).all()):
        raise ValueError(
            f"{subject} needs rows in time order, but the dates are unsorted or repeated."
        )
    steps = np.abs(steps)
    if steps.max() > 10 * np.median(steps):  # weekends and holidays pass
        raise ValueError(
            f"{subject} takes rows as evenly spaced, but the dates have a gap after "
            f"{index[steps.argmax()]}. To ignore it, drop the index."
        )


def sum_within(d: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes))))) @ d


def _floored(variance: np.ndarray, d: np.ndarray) -> np.ndarray:
    scale = np.linalg.norm(d, axis=0) + 1e-300
    values, vectors = np.linalg.eigh(variance / scale / scale[:, None])
    if values[0] >= -1e-12 * values[-1]:
        return variance
    warn("The two-way variance is indefinite, so its negative eigenvalues were set to zero.")
    return (vectors * np.maximum(values, 0)) @ vectors.T * np.outer(scale, scale)
