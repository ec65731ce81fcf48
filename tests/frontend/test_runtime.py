import gc
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

from jaxstat import CGDRO, GLM, MaximinRegression
from jaxstat.dro import designs
from jaxstat.frontend import tables
from jaxstat.frontend.padding import capacity
from tests.helpers import BINARY, run_python

DATA = BINARY.sample(0)


def test_similar_data_and_new_questions_compile_nothing(compilations):
    for method in "profile", "perturbation":
        CGDRO().fit(**DATA).infer(method=method).summary()
    compilations.clear()
    other = designs.logit([[1, 0, 0], [0, 1, 0], [0, 0, 1]], n=170, n_target=340).sample(1)
    for method in "profile", "perturbation":
        result = (
            CGDRO(random_state=5, penalty=0.1).fit(**other).infer(700, method=method, inflation=0.5)
        )
        result.summary(0.1), result.predict_interval(other["X_target"][:40])
    assert not compilations
    jax.jit(lambda x: x + 1)(1)
    assert compilations


def test_padding_is_bounded():
    sizes = np.unique(np.geomspace(176, 1e8, 500).astype(int))
    waste = np.array([capacity(n) for n in sizes.tolist()]) / sizes
    assert waste.min() >= 1
    assert waste.max() < 2
    assert waste[sizes > 200_000].max() <= 1.125
    assert len({capacity(n) for n in range(500, 5001)}) == 4


def test_the_users_settings_are_left_alone():
    def settings():
        threads = [pool["num_threads"] for pool in threadpool_info()]
        return jnp.ones(1).dtype, jax.default_device.value, np.random.get_state()[2], threads  # noqa: NPY002

    before = settings()
    CGDRO(random_state=None).fit(**DATA).infer(random_state=None)
    assert settings() == before


def test_seeds_and_keys():
    def params(random_state):
        return CGDRO(random_state=random_state).fit(**DATA).params_

    assert_array_equal(params(3), params(jax.random.key(3)))
    assert_array_equal(params(3), params(jax.random.PRNGKey(3)))
    assert not np.array_equal(params(3), params(4))
    assert not np.array_equal(params(None), params(None))


def test_batch_size_changes_no_draw():
    fits = [CGDRO(batch_size=size).fit(**DATA) for size in (None, 7)]
    assert_allclose(*(fit.infer(50, debias=False).draws for fit in fits), atol=1e-8)
    assert_allclose(*(fit.infer(50).weight_draws for fit in fits), atol=1e-12)
    assert_allclose(*(fit.conf_int() for fit in fits), atol=1e-4)  # the profile search's tolerance


@pytest.mark.parametrize("method", ["perturbation", "bootstrap"])
def test_four_devices_give_the_draws_of_one(method):
    model = CGDRO(device="cpu").fit(**DATA)
    assert model.devices_ == ["cpu:0", "cpu:1", "cpu:2", "cpu:3"]
    sharded = model.infer(600, method=method)
    single = model.set_params(device="cpu:0").infer(600, method=method)
    assert "cpu:3" in str(sharded)
    assert "cpu:3" not in str(single)
    assert_allclose(sharded.draws, single.draws, atol=1e-8)


def test_arrays_on_an_accelerator_are_not_copied_to_the_host(monkeypatch):
    data = DATA | {name: jnp.asarray(DATA[name]) for name in ("X", "X_target")}
    expected = CGDRO().fit(**data).conf_int()
    monkeypatch.setattr(tables, "on_accelerator", lambda values: isinstance(values, jax.Array))
    model = CGDRO().fit(**data)
    assert isinstance(model._problem.sites.X_target, jax.Array)
    assert_allclose(model.conf_int(), expected, atol=1e-7)
    assert_allclose(pickle.loads(pickle.dumps(model)).conf_int(), model.conf_int(), atol=1e-12)
    assert_allclose(
        model.predict_proba(data["X"]), model.predict_proba(np.array(data["X"])), atol=1e-12
    )


@pytest.mark.parametrize("progress", [True, False])
def test_progress_bar(progress, capsys):
    CGDRO(progress=progress).fit(**DATA).infer(300, method="bootstrap")
    assert ("300/300" in capsys.readouterr().err) == progress


def test_imports_are_lazy():
    heavy = "print(sorted({'jax', 'pandas', 'sklearn'} & set(sys.modules)))"
    output = run_python("-c", f"import sys, jaxstat; {heavy}; jaxstat.dro; {heavy}")
    assert output.split() == ["[]", "['jax']"]


def test_devices_that_factorise_do_not_starve_each_other():
    """This hung jaxlib 0.10, when there were as many CPU devices as cores."""
    rng, sources = np.random.default_rng(0), np.repeat(range(8), 50)
    X = rng.normal(size=(400, 3))
    y = (X * rng.normal(1, 0.5, (8, 3))[sources]).sum(1) + rng.normal(size=400)
    model = MaximinRegression(device="cpu").fit(X, y, sources=sources)
    assert model.infer(20_000).n_failed == 0


def test_a_later_process_reads_the_disk_cache(tmp_path):
    script = f"""
import jax, jaxstat, numpy
jaxstat.cache_compilations({str(tmp_path / "cache")!r})
jax.monitoring.register_event_listener(lambda event, **_: print(event))
print(jaxstat.bootstrap(jax.numpy.average, numpy.arange(9.0)).stderr.item())
"""
    first, second = run_python("-c", script), run_python("-c", script)
    assert "cache_misses" in first
    assert "cache_misses" not in second
    assert "cache_hits" in second
    assert first.split()[-1] == second.split()[-1]
    assert (tmp_path / "cache").stat().st_mode & 0o077 == 0


def test_many_sizes_compile_rarely_and_many_fits_keep_nothing(compilations):
    rng = np.random.default_rng(0)

    def fit(n):
        GLM("binomial").fit(rng.normal(size=(n, 3)), rng.random(n) < 0.5).summary()

    def held():
        gc.collect()
        return len(gc.get_objects()), len(jax.live_arrays())

    for n in np.linspace(500, 5000, 50, dtype=int):
        fit(n)
    assert 0 < len(compilations) <= 8
    objects, arrays = held()
    for _ in range(300):
        fit(500)
    assert held()[0] < objects + 150
    assert held()[1] <= arrays
