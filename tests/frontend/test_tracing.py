"""Users' functions compare equal exactly when they compute the same thing."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxstat.frontend.tracing import Traced

X = np.ones(3)


def with_slope(slope):
    function = jax.custom_jvp(jnp.sin)
    function.defjvps(lambda tangent, *_: slope * tangent)
    return lambda x: function(x).sum()


FAMILIES = {
    "number": lambda c: lambda x: jnp.logaddexp(c, x).sum(),
    "index": lambda c: lambda x: x[c],
    "power": lambda c: lambda x: (x ** (c + 1)).sum(),
    "order": lambda c: lambda x: x[0] - x[1] if c == 1 else -(x[0] - x[1]),
    "loop": lambda c: lambda x: jax.lax.fori_loop(0, 3, lambda _, total: total + c * x[0], x[1]),
    "jitted": lambda c: lambda x: jax.jit(lambda x: x @ np.full(3, c))(x),
    "derivative": with_slope,
}


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_changed_function_is_another_program(family):
    first, same, changed = (Traced(family(c), X) for c in (1, 1, 2))
    assert first == same
    assert first != changed


def test_unchanged_steps_are_lowered_once(monkeypatch):
    first = Traced(FAMILIES["number"](7), X)
    monkeypatch.delattr(jax, "vjp")
    assert Traced(FAMILIES["number"](7), X) == first


def test_another_float_is_the_same_program_with_other_captured_values(x64):
    def family(c):
        return lambda x: jnp.where(x > c, 3.0 * x**2.0, c).sum() + x @ np.arange(3.0)

    first, second = (Traced(family(c), X) for c in (0.3, 1.7))
    assert first == second
    assert first(X, first.captured) == pytest.approx(12)
    assert first(X, second.captured) == pytest.approx(8.1)
    assert second.in_float32()(X, second.captured) == pytest.approx(8.1)


SETTINGS = {}


def scaled(x):
    return (SETTINGS["scale"] * x + 0.1).sum() if SETTINGS["scale"] else x.sum()


@pytest.mark.parametrize(("then", "now"), [(0.3, 0.7), (0.3, 1.0), (1.0, 0.3), (1.0, 2.0)])
def test_a_pickle_keeps_its_floats_when_a_global_changes(then, now, x64):
    SETTINGS["scale"] = then
    traced = Traced(scaled, X)
    stored = pickle.dumps(traced)
    SETTINGS["scale"] = now
    assert pickle.loads(stored)(X, traced.captured) == pytest.approx(3 * then + 0.3)
    SETTINGS["scale"] = 0
    with pytest.raises(ValueError, match="has changed"):
        pickle.loads(stored)
