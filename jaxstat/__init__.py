"""Differentiable, GPU-ready statistical estimators with fast resampling inference."""

import lazy_loader

# The names are listed in __init__.pyi. Importing the package loads neither JAX nor scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
