"""What every estimator promises about its inputs, copies, seeds and devices."""

import pickle
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from jax.extend.core import jaxprs_in_params
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone

import jaxstat as js
from benchmarks.jobs import jobs_of
from jaxstat.engine.linalg import after
from jaxstat.frontend import runtime

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
JOBS = jobs_of(300)
X, LABELS = JOBS["GLM"].data
NAMES = ["<b>a</b>", "é b", "$c$"]


def jobs_where(condition=lambda job: True):
    return pytest.mark.parametrize("name", [name for name in JOBS if condition(JOBS[name])])


def fitted(name, *data, **options):
    """The job's fit, with any leading arguments replaced by ``data``."""
    job = JOBS[name]
    estimator = clone(job.estimator).set_params(**options)
    named = job.named
    if "endogenous" in named and hasattr(data and data[0], "columns"):
        named = named | {"endogenous": NAMES[:1]}
    return estimator.fit(*data, *job.data[len(data) :], **named)


def answer(name, fit, first=None):
    job = JOBS[name]
    return np.asarray(job.answer(fit, job.data[0] if first is None else first), float)


@cache
def clean(name):
    expected = answer(name, fitted(name))
    assert np.isfinite(expected).all()
    assert expected.any()
    return expected


def as_pandas(values, **options):
    if values.ndim == 1:
        return pd.Series(values, name=NAMES[0], **options)
    return pd.DataFrame(values, columns=NAMES, **options)


def strided_and_read_only(values):
    view = np.repeat(values, 2, axis=-1)[..., ::2]
    view.flags.writeable = False
    return view


HOLDERS = {
    "list": np.ndarray.tolist,
    "float32": lambda values: values.astype(np.float32),
    "object": lambda values: values.astype(object),
    "strided": strided_and_read_only,
    "jax": jnp.asarray,
    "pandas": as_pandas,
    "nullable": lambda values: as_pandas(values, dtype="Float64"),
    "arrow": lambda values: as_pandas(values, dtype="float64[pyarrow]"),
    "polars": lambda values: pl.from_pandas(as_pandas(values)),
}


def test_every_estimator_has_a_job():
    public = {name: getattr(js, name) for name in js.__all__}
    kinds = {k for k, v in public.items() if isinstance(v, type) and issubclass(v, BaseEstimator)}
    assert kinds == set(JOBS)


@pytest.mark.parametrize("holder", HOLDERS)
@jobs_where()
def test_any_container_gives_the_clean_answer(name, holder):
    job = JOBS[name]
    first = HOLDERS[holder](job.data[0].copy())
    assert_allclose(answer(name, fitted(name, first), first), clean(name), atol=job.atol)
    assert_array_equal(np.asarray(first, float), job.data[0])


@jobs_where(lambda job: len(job.data) == 2)
def test_y_may_be_one_column(name):
    job = JOBS[name]
    found = answer(name, fitted(name, job.data[0], job.data[1][:, None]))
    assert_allclose(found.ravel(), clean(name).ravel(), atol=job.atol)


@pytest.mark.parametrize("labels", [("no", "yes"), (False, True), (1, 2)], ids=str)
@jobs_where(lambda job: job.has_labels)
def test_any_labels_give_the_clean_answer(name, labels):
    fit = fitted(name, X, pd.Series(np.array(labels)[LABELS], dtype="category"))
    assert_allclose(answer(name, fit), clean(name), atol=1e-7)
    assert fit.classes_.tolist() == list(labels)


@jobs_where(lambda job: job.answer.__name__ in ("chances", "predicted", "effects"))
def test_new_columns_are_matched_by_name(name):
    frame = as_pandas(X)
    fit = fitted(name, frame)
    assert_allclose(answer(name, fit, frame[NAMES[::-1]]), clean(name), atol=JOBS[name].atol)
    with pytest.raises(ValueError, match="é b"):
        answer(name, fit, frame.drop(columns="é b"))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@jobs_where()
def test_gaps_are_named(name, bad):
    if name == "OutlierDetector" and np.isnan(bad):
        pytest.skip("It spans gaps.")
    first = JOBS[name].data[0].copy()
    first[100] = bad
    with pytest.raises(ValueError, match=r"(?i)NaN|missing|infinit"):
        fitted(name, as_pandas(first))


@jobs_where()
def test_no_rows_and_unequal_lengths_are_refused(name):
    first, *others = JOBS[name].data
    for rows in [first[:0]] + [first[1:]] * bool(others):
        with pytest.raises(ValueError, match=r"rows|values|samples|length"):
            fitted(name, rows)


@jobs_where(lambda job: len(job.data) == 2)
def test_indexes_in_different_orders_are_refused(name):
    first, second = map(as_pandas, JOBS[name].data)
    with pytest.raises(ValueError, match="order"):
        fitted(name, first, second[::-1])


@pytest.mark.parametrize("option", ["device", "batch_size", "progress"])
@jobs_where()
def test_a_bad_option_is_named(name, option):
    with pytest.raises(ValueError, match=option):
        fitted(name, **{option: "several"})


@jobs_where()
def test_copies_and_reruns_give_the_same_answer(name):
    settings = jnp.ones(1).dtype, jax.default_device.value, np.random.get_state()[2]  # noqa: NPY002
    first = JOBS[name].data[0].copy()
    fit = fitted(name, first)
    first[:] = 0.5  # a fit does not read the caller's array later
    assert_array_equal(answer(name, fit), clean(name))
    assert_allclose(answer(name, pickle.loads(pickle.dumps(fit))), clean(name), atol=1e-12)
    assert not [key for key in vars(clone(fit)) if key.endswith("_")]
    assert fit.devices_ == [f"{jax.devices()[0].platform}:0"]
    assert settings == (jnp.ones(1).dtype, jax.default_device.value, np.random.get_state()[2])  # noqa: NPY002


@jobs_where(lambda job: hasattr(job.estimator, "summary"))
def test_names_stay_text_in_a_notebook(name):
    html = fitted(name, as_pandas(JOBS[name].data[0])).summary()._repr_html_()
    assert "<b>a" not in html


def races(jaxpr):
    """Whether some batched factorisation does not wait for the one before it."""
    waiting = None  # the values that depend on the latest one
    for step in jaxpr.eqns:
        waits = waiting is None or any(id(value) in waiting for value in step.invars)
        if runtime._factorises(jaxpr.replace(eqns=[step])):
            if not waits or any(map(races, jaxprs_in_params(step.params))):
                return True
            waiting = set(map(id, step.outvars))
        elif waiting is not None and waits:
            waiting |= set(map(id, step.outvars))
    return False


def test_a_race_is_seen():
    def both(A, chained):
        first = jnp.linalg.cholesky(A)
        return first, jnp.linalg.inv(after(first, A) if chained else A)

    traced = jax.make_jaxpr(both, static_argnums=1)
    assert [races(traced(np.ones((2, 3, 3)), x).jaxpr) for x in (False, True)] == [True, False]


@jobs_where()
def test_no_two_batches_are_factorised_at_once(name, monkeypatch):
    """They can deadlock a CPU's threads, but only when large, and only now and then."""
    launch = runtime.Runtime.launch

    def checked(self, program, *args):
        assert not races(runtime._jitted(program, self.on_cpu).trace(*args).jaxpr.jaxpr)
        return launch(self, program, *args)

    monkeypatch.setattr(runtime.Runtime, "launch", checked)
    answer(name, fitted(name))


@jobs_where()
def test_a_few_rows_fewer_compile_nothing(name, compilations):
    job = JOBS[name]
    clean(name)
    compilations.clear()

    def shorter(values):
        return values[:280] if isinstance(values, np.ndarray) else values

    named = {argument: shorter(values) for argument, values in job.named.items()}
    clone(job.estimator).fit(*map(shorter, job.data), **named)
    assert not compilations
