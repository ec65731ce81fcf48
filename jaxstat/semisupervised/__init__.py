"""Semi-supervised inference as pure JAX functions. The estimator is ``jaxstat.SemiSupervised``."""

from jaxstat.semisupervised.one_step import Adjustment, adjust

__all__ = ["Adjustment", "adjust"]
