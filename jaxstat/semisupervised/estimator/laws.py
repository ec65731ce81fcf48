"""A known law of the covariates, in place of unlabelled rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.tables import as_numbers, as_table, has_names, select

_NODES = 18  # 2¹⁸ quasi-random points put a mean's error near 1e-5 standard deviations


@dataclass(frozen=True, repr=False)
class CovariateLaw:
    """Pass it as ``X_unlabeled``. It has no sampling error.

    Args:
        points: a table of every value that the covariates take, such as a census's cells.
        probabilities: of the points, in any scale. By default they are equal.
    """

    points: Any
    probabilities: Any = None

    @staticmethod
    def independent(marginals: Any) -> "CovariateLaw":
        """From a frozen SciPy distribution for each column: a list, or a dict by name."""
        from scipy.stats import qmc

        names = list(marginals) if isinstance(marginals, Mapping) else None
        laws = list(marginals.values() if names else marginals)
        if not laws or not all(hasattr(law, "ppf") for law in laws):
            raise TypeError("marginals must be frozen distributions, such as scipy.stats.norm().")
        levels = qmc.Sobol(len(laws), scramble=False).random_base2(_NODES) + 0.5 ** (_NODES + 1)
        points = np.column_stack([law.ppf(u) for law, u in zip(laws, levels.T, strict=True)])
        return CovariateLaw(pd.DataFrame(points, columns=names))

    @staticmethod
    def means(means: Any) -> "KnownMeans":
        """Only each column's mean is known: a list, or a dict by name. The basis is then linear."""
        return KnownMeans(means)


@dataclass(frozen=True)
class KnownMeans:
    means: Any

    def stand_in(self, X: Any) -> CovariateLaw:
        """The labelled rows, moved to these means. Linear features cannot tell it from the law."""
        table, means = as_table(X, "X"), self.means
        if isinstance(means, Mapping | pd.Series):
            table, means = select(table, list(means.keys()), "X"), list(dict(means).values())
        values, means = as_numbers(table, "X"), as_numbers(means, "means").ravel()
        if len(means) != values.shape[1] or not np.isfinite(means).all():
            raise ValueError(
                f"means must hold a finite number for each of X's {values.shape[1]} columns."
            )
        values = values[np.isfinite(values).all(1)]
        names = table.columns if has_names(table) else None
        return CovariateLaw(pd.DataFrame(values - values.mean(0) + means, columns=names))
