"""Robust regression for a target: ``MaximinRegression`` and ``DRoL``."""
