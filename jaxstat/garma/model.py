"""A model's structure, and the layout of its parameters."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxstat.garma.custom import CustomLaw, Family
from jaxstat.garma.families import BY_QUANTILE, FAMILIES, Law
from jaxstat.garma.links import LINKS

ERROR_SCALES = "link", "data"


class Coefficients(NamedTuple):
    alpha: Array
    beta: Array
    phi: Array
    theta: Array
    nu: Array  # 1 for a family that has none


class Model(eqx.Module):
    """η_t = α + x_t'β + Σ φ_i z_{t−i} + Σ θ_j e_{t−j}, and y_t follows ``family`` at g⁻¹(η_t).

    Parameters are one vector: α, β, φ, θ, and then ν if the family has one.

    Args:
        order: (p, q). Either may be a sequence of lags instead.
        family: a name in ``FAMILIES``, or a ``Family``.
        link: a name in ``LINKS``, by default the family's own.
        quantile: which quantile μ is, for "kumaraswamy" and "unit_weibull".
        x_in_ar: whether z_t is g(y_t) − x_t'β, or g(y_t).
        error_scale: "link" for e_t = g(y_t) − η_t, or "data" for y_t − μ_t.
        condition: how many first values are left out of the likelihood, with e_t = 0. By
            default the longest lag, or 0 if ``y_start`` is given.
        y_start, x_start: the values before the sample, for lags that reach there. By default
            g(y_start) is 0, and x_start is the mean of as many first rows as the longest AR lag.
    """

    law: Law
    link: Any
    x_in_ar: Any
    condition: Any
    y_start: Any
    x_start: Any
    ar: tuple[int, ...] = eqx.field(static=True)
    ma: tuple[int, ...] = eqx.field(static=True)
    error_scale: str = eqx.field(static=True)

    def __init__(
        self,
        order: tuple = (1, 1),
        family: str | Family | Law = "beta",
        link: str | None = None,
        *,
        quantile: float = 0.5,
        x_in_ar: bool = True,
        error_scale: str = "link",
        condition: int | None = None,
        y_start: Any = None,
        x_start: Any = None,
    ) -> None:
        if error_scale not in ERROR_SCALES:
            raise ValueError(f"error_scale must be one of {ERROR_SCALES}, not {error_scale!r}.")
        self.law = _as_law(family, quantile)
        self.link = LINKS.index(link or self.law.default_link)
        self.x_in_ar = float(x_in_ar)
        self.y_start = y_start
        self.x_start = x_start
        self.ar = as_lags(order[0])
        self.ma = as_lags(order[1])
        self.error_scale = error_scale
        if condition is None:
            # A made-up value before a series that stays far from it can outweigh all the data.
            condition = max(self.ar + self.ma, default=0) if y_start is None else 0
        self.condition = condition

    def size(self, n_columns: int) -> int:
        """The number of parameters."""
        return 1 + n_columns + len(self.ar) + len(self.ma) + self.law.has_nu

    def split(self, params: Array) -> Coefficients:
        end = len(params) - self.law.has_nu
        first_ma = end - len(self.ma)
        first_ar = first_ma - len(self.ar)
        nu = params[-1] if self.law.has_nu else jnp.ones((), params.dtype)
        return Coefficients(
            params[0], params[1:first_ar], params[first_ar:first_ma], params[first_ma:end], nu
        )


def as_lags(order: Any) -> tuple[int, ...]:
    """1..order, or the lags as listed."""
    lags: Sequence = range(1, int(order) + 1) if isinstance(order, Integral) else sorted(order)
    return tuple(map(int, lags))


def _as_law(family: str | Family | Law, quantile: float) -> Law:
    if isinstance(family, Law):
        return family
    if isinstance(family, Family):
        return CustomLaw(family)
    law: Any = FAMILIES[family]
    return law(quantile) if family in BY_QUANTILE else law()
