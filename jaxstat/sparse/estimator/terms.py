"""From the user's groups and forced columns to the columns of the design matrix.

A *term* is what the user can name: a column of X with all its indicators, or a term of a formula.
"""

from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.encoding import ColumnEncoding


def read_groups(encoding: Any, feature_groups: Any, forced: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each encoded column's group, numbered from 0 in their order, and whether it is forced."""
    terms, term_of = _terms(encoding)
    if not len(term_of):
        raise ValueError("X has no columns to choose from, once it is encoded.")
    labels, always = _labels(feature_groups, terms), np.zeros(len(term_of), bool)
    if forced is not None:
        always = np.isin(labels[term_of], labels[_places([forced], terms, "forced")[0]])
    return pd.factorize(labels[term_of])[0], always


def _terms(encoding: Any) -> tuple[list, np.ndarray]:
    """The terms, and the place among them of each encoded column."""
    if isinstance(encoding, ColumnEncoding):
        if not encoding.levels:
            return encoding.inputs, np.arange(len(encoding.inputs))
        places = {name: place for place, name in enumerate(encoding.inputs)}
        return encoding.inputs, np.array([places[name] for name in encoding.origins], int)
    spans = {
        str(term): len(span) for term, span in encoding.spec.term_indices.items() if term.degree
    }
    return list(spans), np.repeat(np.arange(len(spans)), list(spans.values()))


def _labels(feature_groups: Any, terms: list) -> np.ndarray:
    """A number for each term, which the terms of a group share."""
    labels = np.arange(len(terms))
    if feature_groups is None:
        return labels
    given = list(feature_groups.values()) if isinstance(feature_groups, dict) else feature_groups
    if _is_list(given) and all(map(_is_list, given)):
        members = _places(given, terms, "feature_groups")
        counts = np.bincount([place for group in members for place in group], minlength=1)
        if repeated := [terms[place] for place in np.flatnonzero(counts > 1)]:
            raise ValueError(f"feature_groups lists {repeated} more than once.")
        for number, places in enumerate(members):
            labels[places] = len(terms) + number
        return labels
    if isinstance(feature_groups, dict) or not _is_list(given) or len(given) != len(terms):
        raise ValueError(
            "feature_groups must hold lists of columns, such as [['a', 'b'], ['c', 'd']], or a "
            f"label for each of the {len(terms)} columns."
        )
    codes = pd.factorize(np.asarray(_in_order(given, terms, "feature_groups"), object))[0]
    return np.where(codes < 0, labels, len(terms) + codes)  # a missing label stands alone


def _places(sets: Iterable, terms: list, argument: str) -> list[list[int]]:
    """Find each set of terms by name, by position, or by a mask."""
    known = {term: place for place, term in enumerate(terms)}

    def find(one: Any) -> int:
        if isinstance(one, Integral) and isinstance(terms[0], str) and 0 <= int(one) < len(terms):
            return int(one)
        if isinstance(one, Hashable) and one in known:
            return known[one]
        raise ValueError(
            f"{argument} names {one!r}, which is not among the {len(terms)} columns, "
            f"{terms[:10]}{' and more' * (len(terms) > 10)}."
        )

    def find_all(given: Any) -> list[int]:
        wanted = list(given) if _is_list(given) else [given]
        if not (wanted and all(isinstance(one, bool | np.bool_) for one in wanted)):
            return [find(one) for one in wanted]
        if len(wanted) != len(terms):
            raise ValueError(f"{argument} marks {len(wanted)} columns, but there are {len(terms)}.")
        return np.flatnonzero(_in_order(given, terms, argument)).tolist()

    return [find_all(given) for given in sets]


def _in_order(values: Any, terms: list, argument: str) -> Any:
    """One value for each term. A series that is indexed by their names is matched by name."""
    if not (isinstance(values, pd.Series) and values.index.isin(terms).any()):
        return values
    if absent := [term for term in terms if term not in values.index]:
        raise ValueError(f"The index of {argument} lacks the columns {absent[:10]}.")
    return values.loc[terms]


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)
