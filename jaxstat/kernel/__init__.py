"""Kernels, and kernel ridge regression and autoregression as pure JAX functions.

The estimators are ``jaxstat.KernelRidge`` and ``jaxstat.KernelVAR``.
"""

from jaxstat.kernel.autoregression import (
    impulse_response,
    iterate,
    lag_matrices,
    lag_rows,
    simulate,
)
from jaxstat.kernel.families import (
    Gaussian,
    Laplacian,
    Linear,
    Matern,
    MercerSigmoid,
    PeriodicSobolev,
    Polynomial,
)
from jaxstat.kernel.kernels import (
    Constant,
    Function,
    Kernel,
    Mapped,
    OnColumns,
    Precomputed,
    Product,
    Sum,
)
from jaxstat.kernel.regression import (
    Fit,
    falkon,
    forward_errors,
    influence,
    loo_errors,
    loo_residuals,
    ridge,
)

__all__ = [
    "Constant",
    "Fit",
    "Function",
    "Gaussian",
    "Kernel",
    "Laplacian",
    "Linear",
    "Mapped",
    "Matern",
    "MercerSigmoid",
    "OnColumns",
    "PeriodicSobolev",
    "Polynomial",
    "Precomputed",
    "Product",
    "Sum",
    "falkon",
    "forward_errors",
    "impulse_response",
    "influence",
    "iterate",
    "lag_matrices",
    "lag_rows",
    "loo_errors",
    "loo_residuals",
    "ridge",
    "simulate",
]
