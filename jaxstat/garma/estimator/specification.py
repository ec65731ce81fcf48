"""The estimator's options, checked and turned into a model with named parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import jax
import numpy as np

from jaxstat.frontend.checks import check_rank
from jaxstat.frontend.options import check_choice, check_count, check_level
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.scaling import ColumnMoments, Scaling
from jaxstat.frontend.tables import as_numbers
from jaxstat.frontend.tracing import Traced, blamed
from jaxstat.garma.custom import CustomLaw, Family
from jaxstat.garma.estimator.bounds import Bounds
from jaxstat.garma.estimator.programs import Sample, Search
from jaxstat.garma.families import BY_QUANTILE, FAMILIES
from jaxstat.garma.links import LINKS
from jaxstat.garma.model import ERROR_SCALES, Model, as_lags
from jaxstat.garma.uncertainty import COV_TYPES

CRITERIA = "aic", "bic", "hqc"
_MOST_LAGS, _LONGEST_LAG = 100, 1000
_BLOCK_FLOATS = 2**20
_SINGULAR = 1e-12  # an eigenvalue of the Gram matrix of columns of length 1


@dataclass(frozen=True)
class Specification:
    search: Search
    names: list[str]
    fixed: np.ndarray  # NaN where free
    cov_type: np.int32  # its place in COV_TYPES
    bounds: Bounds

    @classmethod
    def of(cls, options: Any, columns: list[str], runtime: Runtime) -> "Specification":
        """From the attributes of an estimator, and the names of its regressors."""
        check_choice("cov_type", options.cov_type, COV_TYPES)
        check_count("max_iter", options.max_iter)
        bounds = Bounds.of(options.bounds)
        model = _read_model(options, len(columns), bounds, runtime)
        names = parameter_names(model, columns)
        search = Search(model, by_name(options.init, names, "init"), np.int32(options.max_iter))
        fixed = by_name(options.fixed, names, "fixed")
        return cls(search, names, fixed, np.int32(COV_TYPES.index(options.cov_type)), bounds)

    @property
    def model(self) -> Model:
        return self.search.model

    @property
    def free(self) -> np.ndarray:
        return np.isnan(self.fixed)

    @property
    def link(self) -> str:
        return LINKS[self.model.link]

    @property
    def title(self) -> str:
        law = self.model.law
        family = law.family.name if isinstance(law, CustomLaw) else law.name
        if quantile := getattr(law, "quantile", None):
            family += f" (quantile {quantile:g})"
        order = as_order(self.model.ar), as_order(self.model.ma)
        return f"{family} ARMA{order}, {self.link} link"

    @property
    def fewest_rows(self) -> int:
        """A fit needs more terms than parameters, and rows that reach past the longest lag."""
        model = self.model
        return max(model.condition, *model.ar, *model.ma, 0) + int(self.free.sum()) + 1

    def check_length(self, n_rows: int, argument: str) -> None:
        if n_rows < self.fewest_rows:
            raise ValueError(
                f"{argument} has {n_rows} rows, but {self.free.sum()} parameters with these lags "
                f"and this conditioning need at least {self.fewest_rows}. Lower the order."
            )

    def check_series(self, y: np.ndarray, X: np.ndarray) -> None:
        """Refuse data that cannot determine the parameters."""
        self.check_length(len(y), "y")
        if np.ptp(y[self.model.condition :]) == 0:
            raise ValueError("y is constant, so it determines no model.")
        self.check_columns(X)

    def check_columns(self, X: np.ndarray) -> None:
        free = self.free[: 1 + X.shape[1]]
        if free[1:].any():
            columns = X[self.model.condition :, free[1:]]
            moments = ColumnMoments.of(columns, np.ones(len(columns)))
            gram = Scaling.of(bool(free[0]), moments).gram(moments)
            names = [self.names[place] for place in np.flatnonzero(free)]
            check_rank(gram, names, "X", "hold its coefficient with fixed=")

    def collinear(self, samples: Sample) -> np.ndarray:
        """Which of a batch's series have regressors that their own rows do not determine."""
        count, size, n_columns = samples.X.shape
        free, first = self.free[1 : 1 + n_columns], self.model.condition
        if not free.any():
            return np.zeros(count, bool)
        smallest, block = [], 1 + _BLOCK_FLOATS // (size * n_columns)
        for start in range(0, count, block):
            rows = slice(start, start + block)
            X = samples.X[rows, first:][..., free]
            present = (np.arange(first, size) < samples.length[rows, None])[..., None]
            if self.free[0]:  # the shift makes a constant column exactly zero
                X = np.concatenate([X - X[:, :1], present], axis=2)
            X = X * present
            gram = X.swapaxes(1, 2) @ X
            norms = np.sqrt(gram.diagonal(0, 1, 2)).clip(1e-150)
            smallest.append(np.linalg.eigvalsh(gram / norms[:, None] / norms[..., None])[:, 0])
        return np.concatenate(smallest) < _SINGULAR

    def criteria(self, unit_loglik: Any, n_rows: Any, n_free: Any = None) -> dict[str, Any]:
        """The log-likelihood in the user's units, and the criteria, with all n as in BTSR."""
        n_free = self.free.sum() if n_free is None else n_free
        loglik = unit_loglik - (n_rows - self.model.condition) * np.log(self.bounds.width)
        prices = 2, np.log(n_rows), 2 * np.log(np.log(n_rows))
        return {"loglik": loglik} | {
            name: price * n_free - 2 * loglik for name, price in zip(CRITERIA, prices, strict=True)
        }


def parameter_names(model: Model, columns: list[str]) -> list[str]:
    later = [f"phi{lag}" for lag in model.ar] + [f"theta{lag}" for lag in model.ma]
    later += ["nu"] * model.law.has_nu
    own = [f"beta[{name}]" if name in ("alpha", *later) else name for name in columns]
    if len(set(own)) < len(own):
        raise ValueError(f"Some of the regressors {own} share a name. Rename them.")
    return ["alpha", *own, *later]


def by_name(values: Any, names: list[str], argument: str) -> np.ndarray:
    """A vector with NaN for the parameters that a mapping or a vector leaves out."""
    if values is None:
        return np.full(len(names), np.nan)
    if hasattr(values, "keys"):
        given: Mapping = dict(values)
        if unknown := [name for name in given if name not in names]:
            raise ValueError(f"{argument} names {unknown}, but the parameters are {names}.")
        values = [given.get(name, np.nan) for name in names]
    vector = as_numbers(values, argument).copy()
    if vector.shape != (len(names),) or np.isinf(vector).any():
        raise ValueError(
            f"{argument} must map some of {names} to finite numbers, or list them all."
        )
    if names[-1] == "nu" and vector[-1] <= 0:
        raise ValueError(f"In {argument}, nu must be positive, not {vector[-1]:g}.")
    return vector


def read_order(order: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The AR and the MA lags."""

    def valid(part: Any) -> bool:
        if isinstance(part, Integral):
            return 0 <= int(part) <= _MOST_LAGS
        if np.ndim(part) != 1 or len(set(part)) != len(part) or len(part) > _MOST_LAGS:
            return False
        return all(isinstance(lag, Integral) and 1 <= int(lag) <= _LONGEST_LAG for lag in part)

    if (
        not isinstance(order, tuple | list | np.ndarray)
        or len(order) != 2
        or not all(map(valid, order))
    ):
        raise ValueError(
            f"order must be (p, q), where each is a count from 0 to {_MOST_LAGS} or a list of "
            f"different lags up to {_LONGEST_LAG}, such as ([1, 12], 1); not {order!r}."
        )
    return as_lags(order[0]), as_lags(order[1])


def as_order(lags: tuple[int, ...]) -> int | tuple[int, ...]:
    return len(lags) if lags == as_lags(len(lags)) else lags


def _read_model(options: Any, n_columns: int, bounds: Bounds, runtime: Runtime) -> Model:
    family = options.family
    if isinstance(family, Family):
        family = _traced(family, runtime)
    else:
        check_choice("family", family, FAMILIES)
    check_choice("link", options.link, (*LINKS, None))
    check_choice("error_scale", options.error_scale, ERROR_SCALES)
    check_choice("x_in_ar", options.x_in_ar, (True, False))
    check_count("condition", options.condition, 0, optional=True)
    check_level("quantile", options.quantile)
    if options.quantile != 0.5 and options.family not in BY_QUANTILE:
        raise ValueError(f"quantile applies to the families {list(BY_QUANTILE)} only.")
    y_start = x_start = None
    if options.y_start is not None:
        y_start = bounds.to_unit(as_numbers(options.y_start, "y_start"))
        if y_start.shape or not 0 < y_start < 1:
            raise ValueError(f"y_start must be one number strictly inside {bounds}.")
    if options.x_start is not None:
        x_start = np.array(as_numbers(options.x_start, "x_start"), ndmin=1)
        if x_start.shape != (n_columns,) or not np.isfinite(x_start).all():
            raise ValueError(f"x_start must hold a number for each of the {n_columns} regressors.")
    return Model(
        read_order(options.order),
        family,
        options.link,
        quantile=float(options.quantile),
        x_in_ar=options.x_in_ar,
        error_scale=options.error_scale,
        condition=None if options.condition is None else int(options.condition),
        y_start=y_start,
        x_start=x_start,
    )


def _traced(family: Family, runtime: Runtime) -> CustomLaw:
    """The user's functions as they are now, with what they capture as data."""
    if family.nu is not None and not family.nu > 0:
        raise ValueError(f"A Family's nu must be positive, or None, not {family.nu!r}.")
    scalars = [np.float64(0.5)] * (1 if family.nu is None else 2)
    rest = "mu" if family.nu is None else "mu, nu"
    with runtime.active():
        with blamed("log_density", f"as log_density(y, {rest}), with scalars"):
            density = Traced(family.log_density, np.float64(0.5), *scalars)
        with blamed("sample", f"as sample(key, {rest}), with scalars"):
            key = jax.random.key(0, impl="threefry2x32")
            sample = Traced(family.sample, key, *scalars, differentiable=False)
    if density.shape or sample.shape:
        raise ValueError("A Family's log_density and sample must each return one number.")
    traced = replace(family, log_density=density, sample=sample)
    return CustomLaw(traced, ((density.captured,), (sample.captured,)))
