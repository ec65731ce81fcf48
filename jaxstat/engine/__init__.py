"""Pure JAX machinery that every family shares."""

from jaxstat.engine.draws import draw_key, draws
from jaxstat.engine.implicit import implicit
from jaxstat.engine.resampling import Scheme, exponential_weights
from jaxstat.engine.simplex import Region, simplex_qp
from jaxstat.engine.solve import newton, refit
from jaxstat.engine.status import Status

__all__ = [
    "Region",
    "Scheme",
    "Status",
    "draw_key",
    "draws",
    "exponential_weights",
    "implicit",
    "newton",
    "refit",
    "simplex_qp",
]
