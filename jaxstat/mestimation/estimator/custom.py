"""Estimators from the user's own loss or equations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxstat.engine.resampling import Scheme
from jaxstat.frontend import options
from jaxstat.frontend.estimator import Plan
from jaxstat.frontend.free_data import number_arguments, read_data
from jaxstat.frontend.runtime import Runtime
from jaxstat.frontend.tables import as_numbers
from jaxstat.frontend.tracing import Traced, blamed, one_row, promote
from jaxstat.mestimation.equations import Equations
from jaxstat.mestimation.estimator import networks
from jaxstat.mestimation.estimator.base import Sandwich
from jaxstat.mestimation.estimator.gmm import solve_gmm
from jaxstat.mestimation.estimator.parameters import Parameters
from jaxstat.mestimation.estimator.setup import Setup, pad

_DENSE_LIMIT = 200  # the most penalised parameters for which solver="auto" forms the Hessian
_NEWTON_LIMIT = 3000


@dataclass
class RowFunction:
    """The user's function of a flat θ and one row. Every row bears the penalty."""

    function: Callable
    parameters: Parameters
    args: tuple
    penalty: Any
    is_loss: bool

    def __call__(self, theta: jax.Array, row: tuple) -> jax.Array:
        value = ravel_pytree(
            self.function(self.parameters.build(theta), *row, *promote(self.args))
        )[0]
        value = value.astype(float)
        if self.is_loss:
            return value.reshape(()) + self._penalty(theta) if value.size == 1 else value
        # Equations are read as scores, which a penalty pulls down.
        return (
            value - jax.grad(self._penalty)(theta)
            if self.penalty and value.size == theta.size
            else value
        )

    def _penalty(self, theta: jax.Array) -> jax.Array:
        if callable(self.penalty):
            return jnp.reshape(self.penalty(self.parameters.build(theta)), ())
        return self.penalty * theta @ theta / 2 if self.penalty else jnp.zeros(())


class _Custom(Sandwich):
    init: Any
    args: tuple
    trainable: Any
    penalty: Any
    _parameters: Parameters
    _probe_smoothness = True
    _remedy = "set a penalty, or fix some with trainable"

    def fit(
        self, *data: Any, sample_weight: Any = None, freq_weight: Any = None, groups: Any = None
    ) -> Self:
        """Fit to arrays, frames or dicts of arrays, each with a row per observation.

        Args:
            sample_weight: sampling weights, whose scale does not matter.
            freq_weight: how many identical observations each row stands for.
            groups: each row's cluster, or two columns of them.
        """
        return self._fit(*data, sample_weight=sample_weight, freq_weight=freq_weight, groups=groups)

    def _trace(
        self, function: Callable, name: str, data: tuple, named: dict
    ) -> tuple[Setup, tuple]:
        """The setup, and the shape of the function's value."""
        if not callable(function):
            raise TypeError(
                f"{name} must be a function of (params, *row, *args), not {function!r}."
            )
        if not isinstance(self.args, tuple):
            raise TypeError(f"args must be a tuple, such as (value,), not {self.args!r}.")
        if not callable(self.penalty):
            options.check_non_negative("penalty, if not a function,", self.penalty)
        arrays, units = read_data(number_arguments(data), missing=self.missing, **named)
        parameters, is_loss = Parameters(self.init, self.trainable), name == "loss"
        if units.n_observations < len(parameters.theta) and not self.penalty:
            raise ValueError(
                f"There are more parameters than rows, {len(parameters.theta)} against "
                f"{units.n_rows}. Use fewer, or {self._remedy}."
            )
        shapes = jax.tree.map(lambda x: list(x.shape[1:]), list(arrays))
        with blamed(
            name, f"with the parameters, one row of the data, of shapes {shapes}, and args"
        ):
            row_function = RowFunction(function, parameters, self.args, self.penalty, is_loss)
            traced = Traced(row_function, parameters.theta, one_row(arrays))
        facts = {"Penalty": "intervals are for the penalised parameters"} if self.penalty else {}
        problem, extras = pad(arrays, units, traced.captured), {"_parameters": parameters}
        setup = Setup(
            Equations(traced, is_loss),
            problem,
            units,
            parameters.theta,
            parameters.names,
            facts=facts,
            extras=extras,
        )
        return setup, traced.shape

    def _describe_solution(self, theta: np.ndarray) -> None:
        self.model_ = self._parameters.model(theta)

    def _shape_params(self, params: Any) -> Any:
        return self._parameters.build(params)


class MEstimator(_Custom):
    """The parameters that minimise the mean of your own loss. See docs/mestimation.md.

    Args:
        loss: ``loss(params, *row, *args)``, one number for one row, written with ``jax.numpy``.
        init: starting parameters: an array, any pytree of arrays, or an Equinox module.
        args: further arguments of the loss, the same for every row.
        trainable: which parameters to fit; the rest stay at ``init``. Names, a function that picks
            parts of the pytree, or booleans shaped like it.
        penalty: λ adds λ‖θ‖²/2 to the mean loss; or a function of the parameters. Intervals are
            then for the minimiser of the expected loss plus this penalty.
        solver: "newton", "lbfgs", or an Optax optimiser. The last two never form the Hessian.
            "auto" is Newton up to 3,000 parameters, or with a penalty 200.
        cov_type: by default "HC0", or with groups "jackknife" ("CR1" if there is no Hessian).
        max_iter: by default 200 Newton steps, or 10,000 of another solver.
        missing, device, batch_size, progress: see docs/inputs.md and scale.md.

    Attributes:
        params_, param_names_, stderr_, cov_: of the trainable parameters, as one vector.
        model_: shaped like ``init``, with its dtypes.
        converged_, cov_type_, devices_
    """

    def __init__(
        self,
        loss: Callable,
        init: Any,
        args: tuple = (),
        *,
        trainable: Any = None,
        penalty: float | Callable = 0.0,
        solver: Any = "auto",
        cov_type: Any = None,
        max_iter: int | None = None,
        missing: str = "raise",
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.loss, self.init, self.args = loss, init, args
        self.trainable, self.penalty, self.solver = trainable, penalty, solver
        self.cov_type, self.max_iter, self.missing = cov_type, max_iter, missing
        self.device, self.batch_size, self.progress = device, batch_size, progress

    def _set_up(self, runtime: Runtime, *data: Any, **named: Any) -> Setup:
        setup, shape = self._trace(self.loss, "loss", data, named)
        if shape != ():
            raise ValueError(
                f"loss must return one number for one row, but returns {shape[0]}. Sum them, or "
                "for estimating equations use ZEstimator."
            )
        return setup

    def _plan_setup(self, runtime: Runtime, setup: Setup) -> Plan:
        if not hasattr(self.solver, "update"):
            options.check_choice(
                "solver, if not an Optax optimiser,", self.solver, ("auto", "newton", "lbfgs")
            )
        if not self._is_matrix_free(setup):
            if len(setup.init) > _NEWTON_LIMIT:
                raise ValueError(
                    f"Newton takes at most {_NEWTON_LIMIT} parameters, not {len(setup.init):,}. "
                    'Use solver="lbfgs".'
                )
            return super()._plan_setup(runtime, setup)
        variance = networks.variance_for(self.cov_type, setup.units)
        optimiser = None if isinstance(self.solver, str) else self.solver
        program, args = networks.fit_call(
            setup, optimiser, self._max_steps if self.max_iter else 10_000
        )
        return Plan(runtime, program, args, partial(self._finish, runtime, setup, variance))

    def _is_matrix_free(self, setup: Setup) -> bool:
        if self.solver == "auto":
            return len(setup.init) > (_DENSE_LIMIT if self.penalty else _NEWTON_LIMIT)
        return self.solver != "newton"

    def _check_solution(
        self, runtime: Runtime, setup: Setup, theta: np.ndarray, status: int
    ) -> list[str]:
        if self._is_matrix_free(setup):
            return networks.check_solution(runtime, setup, status)
        return super()._check_solution(runtime, setup, theta, status)

    def _slopes(self) -> np.ndarray:
        if getattr(self, "_theta_cov", 0) is None and len(self.params_) > _DENSE_LIMIT:
            raise networks.TooManyParameters(
                f"The model has {len(self.params_):,} parameters, too many to report one by one. "
                "Pass of=, a function of the model such as its prediction at some rows."
            )
        return super()._slopes()

    def _contributions(self, slopes: np.ndarray) -> np.ndarray:
        if self._theta_cov is None:
            return networks.contributions(self._runtime(), self._setup, self._theta, slopes)
        return super()._contributions(slopes)

    def _refit(
        self, key: np.ndarray, scheme: Scheme, tol: float, float32: bool, draws: range
    ) -> np.ndarray:
        if self._theta_cov is None:
            raise ValueError(
                'Refits need the Hessian. Pass refit=False, or fit with solver="newton".'
            )
        return super()._refit(key, scheme, tol, float32, draws)


class ZEstimator(_Custom):
    """The parameters at which the mean of your own equations is zero. See docs/mestimation.md.

    Stack the equations of several stages, and every interval allows for the earlier ones. With more
    equations than parameters this is GMM, and ``j_test_`` holds Hansen's test.

    Args:
        psi: ``psi(params, *row, *args)``, any pytree of equations for one row.
        penalty: subtracts the penalty's gradient, so write the equations as scores, x·(y − μ), in
            the parameters' order.
        weight_matrix: a fixed GMM weighting. By default it is iterated to the efficient one.

    The other arguments and the attributes are those of ``MEstimator``.
    """

    def __init__(
        self,
        psi: Callable,
        init: Any,
        args: tuple = (),
        *,
        trainable: Any = None,
        penalty: float | Callable = 0.0,
        weight_matrix: Any = None,
        cov_type: Any = None,
        max_iter: int | None = None,
        missing: str = "raise",
        device: Any = None,
        batch_size: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.psi, self.init, self.args = psi, init, args
        self.trainable, self.penalty, self.weight_matrix = trainable, penalty, weight_matrix
        self.cov_type, self.max_iter, self.missing = cov_type, max_iter, missing
        self.device, self.batch_size, self.progress = device, batch_size, progress

    def _set_up(self, runtime: Runtime, *data: Any, **named: Any) -> Setup:
        setup, (q,) = self._trace(self.psi, "psi", data, named)
        p = len(setup.init)
        if q < p or q > _NEWTON_LIMIT:
            raise ValueError(
                f"psi must return from {p} equations, one per parameter, up to {_NEWTON_LIMIT}, "
                f"but returns {q}."
            )
        if q == p:
            return setup
        if self.penalty:
            raise ValueError(f"A penalty needs one equation per parameter, not {q} for {p}.")
        W = None if self.weight_matrix is None else as_numbers(self.weight_matrix, "weight_matrix")
        if W is not None and not (
            W.shape == (q, q) and np.allclose(W, W.T) and np.linalg.eigvalsh(W)[0] > 0
        ):
            raise ValueError(f"weight_matrix must be symmetric, positive definite, and {q} by {q}.")
        return solve_gmm(runtime, setup, self._variance_for(setup.units), W, self._max_steps)
