"""The sets of features among which the fit chooses."""

from typing import NamedTuple

import numpy as np

from jaxstat.semisupervised.bases import Basis, Curves, Linear, Products, Tensor

Families = dict[str, tuple[Basis, ...]]

MAX_FEATURES = 2000
_WIDEST = {"auto": 128, "efficient": 512}  # past the linear basis, whose width is given
_MOST_FLOATS = 3e7


class Candidate(NamedTuple):
    name: str
    columns: np.ndarray  # (1, K) of the features; or (p, K), with a row for each coordinate


def families_of(method: str, size: int | None, inputs: np.ndarray, n_units: int) -> Families:
    """Bases from the narrowest up. ``inputs`` is (columns, rows), with each column sorted."""
    d = len(inputs)
    linear: Families = {"linear": (Linear(d),)}
    if method == "safe":
        return linear
    curved = _curved(inputs)
    if size is not None:
        return {f"tensor splines of size {size}": (Tensor(d, curved, size),)}

    widest = min(n_units / 2, _WIDEST[method], _MOST_FLOATS / n_units)
    families: Families = {}
    if d > 2:
        additive = (Linear(d), Curves(curved, 3)) if curved else (Linear(d),)
        families = {"additive splines": additive, "splines and products": (*additive, Products(d))}
    for s in (1, 2, 3, 5, 8, 12) if d <= 8 else ():
        tensor = Tensor(d, curved, s)
        # The efficient estimator needs a basis that grows, but slowly.
        if (d <= 2 and s <= 3) or tensor.width <= n_units**0.5:
            families[f"tensor splines of size {s}"] = (tensor,)
    by_width = {_width(bases): name for name, bases in reversed(families.items())}
    return linear | {
        by_width[k]: families[by_width[k]] for k in sorted(by_width) if d < k <= widest
    }


def recalibrations(inputs: np.ndarray, n_units: int) -> Families:
    """Splines of the predictions, for when there are no covariates."""
    curves = Curves(_curved(inputs), 3)
    return {"splines": (curves,)} if 0 < curves.width <= min(n_units / 10, 32) else {}


def candidates_of(
    families: Families,
    bases: tuple[Basis, ...],
    n_scores: int,
    own: np.ndarray,
    alone: bool,
) -> list[Candidate]:
    """From the simplest up. ``own`` has each coordinate's columns; ``alone`` adds bare bases."""
    ends = n_scores + np.cumsum([basis.width for basis in bases])
    places = {x: np.arange(end - x.width, end) for x, end in zip(bases, ends, strict=True)}
    scores = np.arange(n_scores)
    found = [Candidate("own predictions", own)] if own.size else []
    if n_scores and own.shape != (1, n_scores):
        found.append(Candidate("predictions", scores[None]))
    for name, family in families.items():
        columns = np.concatenate([places[basis] for basis in family])
        if alone or not n_scores:
            found.append(Candidate(name, columns[None]))
        if n_scores:
            found.append(Candidate(f"predictions and {name}", np.r_[scores, columns][None]))
    return [candidate for candidate in found if candidate.columns.shape[1] <= MAX_FEATURES]


def _curved(inputs: np.ndarray) -> tuple[int, ...]:
    """The columns with enough distinct values to bend a spline."""
    return tuple(np.flatnonzero(np.count_nonzero(np.diff(inputs), axis=1) > 3).tolist())


def _width(bases: tuple[Basis, ...]) -> int:
    return sum(basis.width for basis in bases)
