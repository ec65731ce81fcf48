"""Laws on (0, 1) with a location μ and, except for Matsuoka's, a constant ν > 0."""

import math
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxstat.engine import gamma
from jaxstat.engine.gamma import digamma, log_gamma, trigamma
from jaxstat.engine.precision import epsilon
from jaxstat.garma.links import log_location


class Information(NamedTuple):
    """One observation's expected information, in the log odds of μ and in log ν."""

    location: Array
    cross: Array
    nu: Array


class Law(eqx.Module):
    """What the recursion needs of a family. Methods are elementwise, and take μ as its odds."""

    name: ClassVar[str]
    default_link: ClassVar[str] = "logit"
    n_uniforms: ClassVar[int] = 1

    @property
    def has_nu(self) -> bool:
        return True

    def statistics(self, y: Array) -> Any:
        """The functions of y that the density needs, which a fit computes once."""
        raise NotImplementedError

    def log_density(self, statistics: Any, odds: Array, nu: Array) -> Array:
        raise NotImplementedError

    def information(self, odds: Array, nu: Array) -> Information:
        raise NotImplementedError

    def initial_nu(self, spread: Array) -> Array:
        """A start for ν, given the residual variance as a share of the mean of μ(1 − μ)."""
        return jnp.full_like(spread, 5)

    def noise(self, key: Array) -> Array:
        """The randomness of one draw, which is the same in any precision."""
        bits = jax.random.bits(key, (self.n_uniforms,), jnp.uint32)
        return ((bits >> 9).astype(jnp.float32) + 0.5) / 2**23

    def draw(self, noise: Array, odds: Array, nu: Array) -> Array:
        """One value."""
        raise NotImplementedError

    def tails(self, y: Any, odds: Any, nu: Any) -> tuple[Any, Any]:
        """P(Y ≤ y) and P(Y > y). The built-in laws use SciPy, so this cannot be traced."""
        raise NotImplementedError


class Matsuoka(Law):
    """−log Y is Gamma(3/2, rate k), with mean μ = (k / (k + 1))^(3/2)."""

    name = "matsuoka"
    default_link = "cloglog"
    n_uniforms = 2

    @property
    def has_nu(self) -> bool:
        return False

    def statistics(self, y: Array) -> Any:
        log_y = jnp.log(y)
        return log_y, jnp.log(-4 / math.pi * log_y) / 2 - log_y

    def log_density(self, statistics: Any, odds: Array, nu: Array) -> Array:
        log_y, constant = statistics
        scale = self._scale(odds)
        return constant - 1.5 * jnp.log(scale) + log_y / scale

    def information(self, odds: Array, nu: Array) -> Information:
        zero = jnp.zeros_like(odds)
        return Information(2 / 3 * ((1 + 1 / self._scale(odds)) / (1 + odds)) ** 2, zero, zero)

    def draw(self, noise: Array, odds: Array, nu: Array) -> Array:
        noise = noise.astype(odds.dtype)
        variate = gamma.to_normal(noise[0]) ** 2 / 2 - jnp.log(noise[1])
        return jnp.exp(-variate * self._scale(odds))

    def tails(self, y: Any, odds: Any, nu: Any) -> tuple[Any, Any]:
        variate = -np.log(y) / np.expm1(2 / 3 * np.log1p(1 / odds))
        root = np.sqrt(variate)
        lower = special.erfc(root) + 2 / math.sqrt(math.pi) * root * np.exp(-variate)
        upper = 1 - lower
        small = upper < 0.01  # where that difference loses digits
        upper[small] = special.gammainc(1.5, variate[small])
        return lower, upper

    @staticmethod
    def _scale(odds: Array) -> Array:
        """1 / k."""
        return jnp.expm1(-2 / 3 * log_location(odds))


class Beta(Law):
    """Beta(μν, (1 − μ)ν), with mean μ and precision ν."""

    name = "beta"
    n_uniforms = 2 * gamma.UNIFORMS_PER_VARIATE

    def statistics(self, y: Array) -> Any:
        return jnp.stack([jnp.log(y), jnp.log1p(-y)])

    def log_density(self, statistics: Any, odds: Array, nu: Array) -> Array:
        shapes = self._shapes(odds, nu)
        terms = (shapes - 1) * statistics - log_gamma(shapes)
        return log_gamma(nu) + terms[0] + terms[1]

    def information(self, odds: Array, nu: Array) -> Information:
        a, b = shapes = self._shapes(odds, nu)
        of_a, of_b = trigamma(shapes)
        slope = a * b / nu
        return Information(
            slope**2 * (of_a + of_b),
            slope * (a * of_a - b * of_b),
            a**2 * of_a + b**2 * of_b - nu**2 * trigamma(nu),
        )

    def initial_nu(self, spread: Array) -> Array:
        return jnp.maximum(1 / spread - 1, 1)

    def draw(self, noise: Array, odds: Array, nu: Array) -> Array:
        uniforms = noise.astype(odds.dtype).reshape(-1, 2)
        first, second = gamma.log_gamma_variate(uniforms, self._shapes(odds, nu))
        return jax.nn.sigmoid(first - second)

    def tails(self, y: Any, odds: Any, nu: Any) -> tuple[Any, Any]:
        b = nu / (1 + odds)
        return special.betainc(b * odds, b, y), special.betainc(b, b * odds, 1 - y)

    @staticmethod
    def _shapes(odds: Array, nu: Array) -> Array:
        b = nu / (1 + odds)
        return jnp.stack([b * odds, b])


class Kumaraswamy(Law):
    """P(Y > y) = (1 − y^ν)^d, with d such that μ is the given ``quantile``.

    It works with the log of the cumulative hazard, since d overflows for small μ and large ν.
    """

    name = "kumaraswamy"
    quantile: Any = 0.5

    def statistics(self, y: Array) -> Any:
        return jnp.log(y)

    def log_density(self, statistics: Any, odds: Array, nu: Array) -> Array:
        log_d = self._log_d(odds, nu)
        hazard = _log_hazard(nu * statistics)
        kernel = jnp.exp(hazard) - jnp.exp(log_d + hazard)
        return jnp.log(nu) + log_d + (nu - 1) * statistics + kernel

    def information(self, odds: Array, nu: Array) -> Information:
        log_power = nu * log_location(odds)
        c = jnp.exp(log_power - _log_hazard(log_power)) / jnp.expm1(log_power)
        # Past e⁴⁰ the terms below depend on d through log d alone.
        log_d = self._log_d(odds, nu)
        d = jnp.exp(jnp.minimum(log_d, 40))
        w = digamma(d) + jnp.maximum(log_d - 40, 0) + np.euler_gamma - 1
        b = _ratio(-d * w - 1, d - 1, 1 - math.pi**2 / 6)
        v = _ratio(d * (w**2 + math.pi**2 / 6 - 1 - trigamma(d)), d - 2, 0.8082276)
        slope = nu * c / (1 + odds)
        return Information(
            slope**2, slope * (c * log_power + b), 1 + v - b**2 + (c * log_power + b) ** 2
        )

    def draw(self, noise: Array, odds: Array, nu: Array) -> Array:
        hazard = jnp.log(-jnp.log(noise[0].astype(odds.dtype))) - self._log_d(odds, nu)
        floor = math.log(epsilon(odds))
        log_power = _log_complement(-jnp.exp(jnp.maximum(hazard, floor)))
        return jnp.exp((log_power + jnp.minimum(hazard - floor, 0)) / nu)

    def tails(self, y: Any, odds: Any, nu: Any) -> tuple[Any, Any]:
        of_y, of_mu = _log_hazard(nu * np.stack([np.log(y), -np.log1p(1 / odds)]), np)
        log_upper = np.log1p(-self.quantile) * np.exp(of_y - of_mu)
        return -np.expm1(log_upper), np.exp(log_upper)

    def _log_d(self, odds: Array, nu: Array) -> Array:
        return jnp.log(-jnp.log1p(-self.quantile)) - _log_hazard(nu * log_location(odds))


class UnitWeibull(Law):
    """−log Y is Weibull with shape ν, and μ is the given ``quantile``."""

    name = "unit_weibull"
    quantile: Any = 0.5

    def statistics(self, y: Array) -> Any:
        log_y = jnp.log(y)
        log_log_y = jnp.log(-log_y)
        return log_log_y, log_y + log_log_y

    def log_density(self, statistics: Any, odds: Array, nu: Array) -> Array:
        log_log_y, constant = statistics
        hazard = nu * (log_log_y - jnp.log(-log_location(odds))) + jnp.log(-jnp.log(self.quantile))
        return jnp.log(nu) + hazard - jnp.exp(hazard) - constant

    def information(self, odds: Array, nu: Array) -> Information:
        c = np.euler_gamma + jnp.log(-jnp.log(self.quantile)) - 1
        slope = nu / (1 + odds) / log_location(odds)
        return Information(slope**2, c * slope, jnp.full_like(odds, math.pi**2 / 6 + c**2))

    def draw(self, noise: Array, odds: Array, nu: Array) -> Array:
        ratio = jnp.log(noise[0].astype(odds.dtype)) / jnp.log(self.quantile)
        return jnp.exp(log_location(odds) * ratio ** (1 / nu))

    def tails(self, y: Any, odds: Any, nu: Any) -> tuple[Any, Any]:
        log_lower = np.log(self.quantile) * (-np.log(y) / np.log1p(1 / odds)) ** nu
        return np.exp(log_lower), -np.expm1(log_lower)


FAMILIES = {law.name: law for law in (Beta, Matsuoka, Kumaraswamy, UnitWeibull)}
BY_QUANTILE = Kumaraswamy.name, UnitWeibull.name


def _log_complement(log_x: Any, xp: Any = jnp) -> Any:
    """log(1 − x), precise near both ends."""
    return -xp.log1p(1 / xp.expm1(-log_x))


def _log_hazard(log_x: Any, xp: Any = jnp) -> Any:
    """log(−log(1 − x)), which is log x once x is below ε."""
    floor = math.log(epsilon(log_x))
    return xp.log(-_log_complement(xp.maximum(log_x, floor), xp)) + xp.minimum(log_x - floor, 0)


def _ratio(numerator: Array, denominator: Array, limit: float) -> Array:
    """A quotient whose parts vanish together."""
    near = jnp.abs(denominator) < epsilon(denominator) ** 0.5
    return jnp.where(near, limit, numerator / jnp.where(near, 1, denominator))
