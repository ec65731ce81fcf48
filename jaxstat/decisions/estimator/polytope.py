"""Polytopes, from their vertices or their inequalities."""

from typing import Any

import numpy as np
from scipy import linalg, optimize, spatial

from jaxstat.decisions.estimator.sets import ParameterSet, read_points, read_vector

_FLAT = 1e-10  # of the polytope's own width
_MOST_DIMENSIONS = 12  # in which to list vertices, whose number grows exponentially
_INFEASIBLE, _UNBOUNDED = 2, 3


class Polytope(ParameterSet):
    """The convex hull of ``vertices``, one to a row, or the bounded set where A θ ≤ b."""

    def __init__(self, vertices: Any = None, *, A: Any = None, b: Any = None) -> None:
        if (vertices is None) == (A is None) or (A is None) != (b is None):
            raise ValueError("Polytope takes either vertices, or both A and b.")
        points, self.names = read_points(*((vertices, "vertices") if A is None else (A, "A")))
        self.shape = points.shape[1:]
        self.vertices = points.reshape(len(points), self.size)
        if A is not None:
            limits = read_vector(b, "b")[0].ravel()
            if len(limits) != len(points):
                raise ValueError(f"A has {len(points)} rows, but b has {len(limits)} values.")
            if self.size > _MOST_DIMENSIONS:
                raise ValueError(
                    f"A has {self.size} columns; the limit is {_MOST_DIMENSIONS}. Give the "
                    "vertices, or use a Box or an Ellipsoid."
                )
            self.vertices = _vertices(self.vertices, limits)

    @property
    def empty(self) -> bool:
        return not len(self.vertices)


def _vertices(A: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The solvers' tolerances are absolute, so the polytope is first fitted into a unit box."""
    d = A.shape[1]
    origin, units = np.zeros(d), _balance(A, b)
    for _ in range(2):
        ends = _bounding_box(*_normalised(A * units, b - A @ origin))
        if ends is None:
            return np.empty((0, d))
        width = ends[1] - ends[0]
        fixed = width < 1e-14 * np.abs(ends).max(0, initial=1)
        origin, units = origin + units * ends.mean(0), units * np.where(fixed, 1, width)
    return origin + units * _corners(*_normalised(A * units, b - A @ origin))


def _balance(A: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A guess at each coordinate's unit: where the nearest constraint crosses its axis.

    Too small a guess is harmless. Too large a one would make the polytope seem flat.
    """
    usable = (A != 0) & (b != 0)[:, None]
    ratios = np.divide(b[:, None], A, out=np.full_like(A, np.inf), where=usable)
    return np.where(usable.any(0), np.abs(ratios).min(0), 1)


def _normalised(A: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.linalg.norm(A, axis=1)
    lengths[lengths == 0] = 1
    return A / lengths[:, None], b / lengths


def _minimise(cost: np.ndarray, A: np.ndarray, b: np.ndarray) -> Any:
    # Without presolve, HiGHS tells an empty set from an unbounded one.
    options = {"presolve": False, "primal_feasibility_tolerance": 1e-10}
    return optimize.linprog(cost, A, b, bounds=(None, None), options=options)


def _bounding_box(A: np.ndarray, b: np.ndarray) -> np.ndarray | None:
    ends = np.empty((2, A.shape[1]))
    for side, axis in np.ndindex(ends.shape):
        result = _minimise((-1) ** side * np.eye(A.shape[1])[axis], A, b)
        if result.status == _INFEASIBLE:
            return None
        if not result.success:
            fault = "unbounded" if result.status == _UNBOUNDED else "too ill-conditioned to solve"
            raise ValueError(f"A θ ≤ b is {fault} in θ[{axis}]. Add limits, or use a Box.")
        ends[side, axis] = result.x[axis]
    return ends


def _corners(A: np.ndarray, b: np.ndarray) -> np.ndarray:
    d, lengths = A.shape[1], np.linalg.norm(A, axis=1)
    if d == 0:
        return np.zeros((1, 0))
    A, b, lengths = (x[lengths > _FLAT] for x in (A, b, lengths))
    ball = _minimise(-np.eye(d + 1)[d], np.c_[A, lengths], b)  # the largest that fits inside
    centre, radius = ball.x[:d], ball.x[d]
    if radius < _FLAT:  # then the constraints that stop the ball are equalities
        basis = linalg.null_space(A[ball.ineqlin.marginals < -_FLAT], _FLAT)
        return centre + _corners(A @ basis, b - A @ centre) @ basis.T
    if d == 1:
        return centre + np.array([[-radius], [radius]])
    try:
        return spatial.HalfspaceIntersection(np.c_[A, -b], centre).intersections
    except spatial.QhullError as error:
        raise ValueError(
            "The vertices of A θ ≤ b could not be found. Give them instead."
        ) from error
