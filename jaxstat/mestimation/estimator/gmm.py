"""More equations than parameters: solving by GMM, then reducing to one equation per parameter."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from jaxstat.engine import Status
from jaxstat.frontend.runtime import Program, Runtime
from jaxstat.frontend.sandwich import CovType
from jaxstat.frontend.wald import WaldTest
from jaxstat.mestimation.estimator import programs
from jaxstat.mestimation.estimator.setup import Setup
from jaxstat.mestimation.estimator.verdict import check_solution

_MAX_UPDATES = 200


def solve_gmm(
    runtime: Runtime,
    setup: Setup,
    variance: CovType,
    weight_matrix: np.ndarray | None,
    max_iter: int,
) -> Setup:
    """With no ``weight_matrix``, iterate to the efficient one, which no choice of units affects.

    The result holds the combinations S'Wψ, for which every variance and bootstrap is the usual one.
    """
    solve = Program.of(programs.solve_and_inspect, equations=setup.equations)
    units, theta = setup.units, setup.init
    shares = (units.weights / units.weights.sum())[:, None]
    plain = variance._replace(
        name={"HAC": "HAC", "two-way": "two-way"}.get(
            variance.name, "CR0" if units.groups else "HC0"
        )
    )

    def efficient(psi: np.ndarray) -> np.ndarray:
        meat = plain.estimate(shares * psi[: units.n_rows], len(theta))
        scale = np.outer(*[np.sqrt(np.diag(meat)) + 1e-150] * 2)
        if np.linalg.eigvalsh(meat / scale)[0] < 1e-11:
            raise ValueError(
                "The equations are redundant, or outnumber the clusters, so no efficient weighting "
                "exists. Remove some, or fix the weighting."
            )
        return np.linalg.inv(meat / scale) / scale

    W = weight_matrix
    if W is None:
        inspect = Program.of(programs.inspect, equations=setup.equations)
        spread = np.diag(runtime.run(inspect, setup.problem, theta)[0].meat)
        W = np.diag(1 / np.where(spread > 0, spread, 1))
    for update in range(_MAX_UPDATES):
        last = theta
        (theta, status), (sums, _, psi) = runtime.run(solve, setup.problem, last, W, max_iter)
        check_solution(runtime, setup, last, theta, status, "add equations that involve them")
        moved = sums.jacobian @ (theta - last)
        if weight_matrix is not None or (update and moved @ W @ moved < 1e-14):
            break
        W = efficient(psi)
    else:
        status = Status.UNFINISHED

    facts, extras = dict(setup.facts), dict(setup.extras)
    if weight_matrix is None and (df := len(W) - len(theta)):
        statistic = float(sums.psi @ W @ sums.psi)
        extras["j_test_"] = test = WaldTest(statistic, df, float(chdtrc(df, statistic)))
        facts["Hansen's J"] = f"{statistic:.4g} on {df} degrees of freedom, p = {test.p_value:.3g}"
    problem = setup.problem._replace(args=(sums.jacobian.T @ W, setup.problem.args))
    return replace(
        setup,
        equations=setup.equations.combined(),
        problem=problem,
        init=theta,
        status=status,
        facts=facts,
        extras=extras,
    )
