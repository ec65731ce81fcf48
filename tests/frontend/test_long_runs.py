"""Extending a run, stopping one, and the float32 mode."""

import gc
import pickle
import signal
import threading

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxstat as js
from jaxstat.frontend import draws
from jaxstat.frontend.runtime import Runtime
from tests.garma.plain import RAIN, VOLUME
from tests.helpers import BINARY

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3))
Y = (X @ [1, -0.5, 0] + RNG.logistic(size=300) > 0) * 1.0
SITES = BINARY.sample(0)


def logistic_loss(beta, x, y):
    return jnp.logaddexp(0, x @ beta) - y * (x @ beta)


def mean_and_spread(x, weights):
    mean = jnp.average(x, 0, weights)
    return mean, jnp.average((x - mean) ** 2, 0, weights) ** 0.5


def semi_supervised(n_draws):
    fit = js.SemiSupervised(js.Mean()).fit(
        None, Y[:100], predictions=X[:100, 0], predictions_unlabeled=X[100:, 0]
    )
    return fit.bootstrap(n_draws)


def maximin(n_draws):
    return js.MaximinRegression().fit(**SITES).infer(n_draws)


SOLVED_IN_FLOAT32 = {
    "glm": lambda n, **how: js.GLM("binomial").fit(X, Y).bootstrap(n, **how),
    "loss": lambda n, **how: js.MEstimator(logistic_loss, [0] * 3).fit(X, Y).bootstrap(n, **how),
    "statistic": lambda n, **how: js.bootstrap(mean_and_spread, X, n_draws=n, **how),
    "cgdro": lambda n, **how: js.CGDRO().fit(**SITES).infer(n, method="perturbation", **how),
}
RUNS = SOLVED_IN_FLOAT32 | {
    "multiplier": lambda n: js.GLM("binomial").fit(X, Y).bootstrap(n, refit=False),
    "cgdro-bootstrap": lambda n: js.CGDRO().fit(**SITES).infer(n, method="bootstrap"),
    "maximin": maximin,
    "semi-supervised": semi_supervised,
    "garma": lambda n: js.GARMA().fit(VOLUME, RAIN).bootstrap(n),
}


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_an_extended_run_equals_a_longer_one_and_repeats_no_draw(run, monkeypatch):
    short, whole = run(70), run(100)
    sizes, in_batches = [], draws.in_batches
    monkeypatch.setattr(
        draws,
        "in_batches",
        lambda *args: sizes.append(len(draws.jax.tree.leaves(args[2])[0])) or in_batches(*args),
    )
    extended = pickle.loads(pickle.dumps(short)).extend(30)
    assert 30 <= max(sizes) < 40
    assert_allclose(extended.draws, whole.draws, atol=1e-5)
    assert_allclose(extended.conf_int(), whole.conf_int(), atol=1e-5)
    assert len(short.draws) == 70
    with pytest.raises(ValueError, match="n_draws"):
        short.extend(0)


def test_an_extended_study_equals_a_longer_one():
    class Normal:
        truth = 0.0

        def sample(self, rng):
            return (rng.normal(size=30),)

    short, whole = (js.coverage(Normal(), js.Mean(), n) for n in (5, 12))
    assert_array_equal(short.extend(7).lower["default"], whole.lower["default"])
    assert_array_equal(short.extend(3).extend(4).estimates, whole.estimates)
    with pytest.raises(ValueError, match="unpickled"):
        pickle.loads(pickle.dumps(short)).extend(1)


@pytest.mark.parametrize("run", SOLVED_IN_FLOAT32.values(), ids=SOLVED_IN_FLOAT32)
def test_float32_moves_no_end_by_a_hundredth_of_a_standard_error(run):
    exact, rough = run(500), run(500, dtype="float32")
    ends = exact.conf_int()
    stderr = np.asarray(getattr(exact, "stderr", (ends["upper"] - ends["lower"]) / 20))
    assert 0 < np.max(np.abs(rough.conf_int() - ends).to_numpy() / stderr[:, None]) < 0.01


def test_float32_is_refused_where_it_would_show():
    with pytest.raises(ValueError, match="Float32 moves a draw"):
        js.bootstrap(mean_and_spread, X + 1e6, dtype=np.float32)
    with pytest.raises(ValueError, match="dtype must be one of"):
        js.bootstrap(mean_and_spread, X, dtype="float16")


def test_ctrl_c_stops_a_run_between_two_batches(monkeypatch, request):
    fit, n_batches, run = js.GLM("binomial", progress=False).fit(X, Y), [], Runtime.run
    # Python drops an interrupt that lands in one of the garbage collector's callbacks.
    gc.disable()
    request.addfinalizer(gc.enable)

    def press_after_a_few(*args):
        n_batches.append(1)
        if len(n_batches) >= 5 and threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        return run(*args)

    monkeypatch.setattr(Runtime, "run", press_after_a_few)
    with pytest.raises(KeyboardInterrupt):
        fit.bootstrap(1_000_000)
    assert len(n_batches) < 100
    assert jnp.ones(1).dtype == jnp.float32
