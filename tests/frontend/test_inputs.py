"""Data as people hold it gives the answer for clean data, or a message that names the cause."""

from functools import cache

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from jaxstat import CGDRO
from tests.helpers import BINARY

DATA = BINARY.sample(0)
DATA |= {name: np.round(4 * DATA[name]) for name in ("X", "X_target")}  # exact in any dtype
X, y, sources, X_target = DATA.values()
FRAME, TARGET = (pd.DataFrame(rows, columns=list("abc")) for rows in (X, X_target))
WARDS, TARGET_WARDS = (np.array(["icu", "er", "gen"])[np.arange(n) % 3] for n in (600, 300))


def answer(options=None, **changes):
    return CGDRO(**options or {}).fit(**DATA | changes).infer(100).test().to_numpy()


clean = cache(answer)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "hold",
    [
        np.ndarray.tolist,
        lambda x: x.astype(int),
        lambda x: x.astype("f4"),
        lambda x: x.astype(object),
        lambda x: np.repeat(x, 2, axis=0)[::2],
        lambda x: x.reshape(len(x), -1),
        np.asfortranarray,
        np.ma.asarray,
        read_only,
        jnp.asarray,
        pd.DataFrame,
        lambda x: pd.DataFrame(x).astype("Int64"),
        lambda x: pd.DataFrame(x).astype("float64[pyarrow]"),
        lambda x: pd.DataFrame(x).astype(object),
        lambda x: pl.DataFrame(x) if x.ndim == 2 else pl.Series(x),
    ],
)
@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_containers_and_dtypes(hold):
    before = X.copy()
    assert_allclose(
        answer(**{name: hold(value) for name, value in DATA.items()}), clean(), atol=1e-7
    )
    assert (before == X).all()


@pytest.mark.parametrize(
    ("classes", "sites"),
    [
        (["no", "yes"], ["north", "east", "south"]),
        ([False, True], [1, 2, 3]),
        ([1, 2], np.float32([3.6, 0.1, 9.1]).astype(float)),
    ],
)
@pytest.mark.parametrize("hold", [np.array, pd.Categorical, pd.array, pl.Series])
def test_labels_come_back_as_given(classes, sites, hold):
    labels = {
        "y": hold(np.array(classes)[y].tolist()),
        "sources": hold(np.array(sites)[sources].tolist()),
    }
    assert_allclose(answer(**labels), clean(), atol=1e-7)
    model = CGDRO().fit(**DATA | labels)
    assert set(model.predict(X)) == set(classes)
    assert_allclose(model.weights_[list(sites)], CGDRO().fit(**DATA).weights_, atol=1e-7)
    assert "3.59999" not in str(model.diagnostics())


def test_columns_are_matched_by_name():
    shuffled = TARGET.assign(admitted=pd.Timestamp("2020-01-01"))[["c", "admitted", "a", "b"]]
    assert_allclose(answer(X=FRAME, X_target=shuffled), clean(), atol=1e-7)
    model = CGDRO().fit(FRAME.assign(out=y, site=sources), "out", sources="site", X_target=TARGET)
    assert model.param_names_ == ["Intercept", "a", "b", "c"]
    assert_allclose(model.predict_proba(shuffled), model.predict_proba(X_target))
    with pytest.raises(ValueError, match=r"X lacks the columns \['b'\]"):
        model.predict(TARGET[["a", "c"]])


@pytest.mark.parametrize("formula", [None, "out ~ a + ward", "I(out > 0) ~ a + C(ward)", "out ~ ."])
@pytest.mark.parametrize("hold", [pd.DataFrame, pl.DataFrame])
def test_text_columns_have_one_encoding(formula, hold):
    wards = np.where((sources == 0) & (WARDS == "icu"), "er", WARDS)  # site 0 has no ICU
    dummies = [
        np.c_[x[:, 0], w == "gen", w == "icu"] for x, w in ((X, wards), (X_target, TARGET_WARDS))
    ]
    frame = hold({"a": X[:, 0], "ward": wards, "out": y, "site": sources})
    target = hold({"ward": TARGET_WARDS, "a": X_target[:, 0]})
    model = CGDRO(formula=formula).fit(
        frame, None if formula else "out", sources="site", X_target=target
    )
    assert_allclose(model.infer(100).test(), answer(X=dummies[0], X_target=dummies[1]), atol=1e-7)
    assert_allclose(model.predict_proba(target[:1]), model.predict_proba(target)[:1])
    with pytest.raises(ValueError, match=r"never saw the levels.*maternity"):
        model.predict(hold({"a": [1], "ward": ["maternity"]}))


def test_an_intercept_alone_fits_the_rate_nearest_a_half():
    frame = pd.DataFrame({"out": np.arange(600) % 200 < np.repeat([20, 60, 40], 200)})
    model = CGDRO(formula="out ~ 1").fit(frame, sources=sources)
    assert_allclose(model.params_, [-0.847298], atol=1e-6)
    assert model.weights_.tolist() == [0, 1, 0]


def test_dotted_names_and_nullable_booleans_in_formulas():
    frame = pd.DataFrame({"blood.pressure": X[:, 0], "flag": pd.array(X[:, 1] > 0), "long.stay": y})
    expected = CGDRO().fit(np.c_[X[:, 0], X[:, 1] > 0], y, sources=sources).params_
    for formula in "`long.stay` ~ .", "long.stay ~ `blood.pressure` + I(~~flag)":
        assert_allclose(CGDRO(formula=formula).fit(frame, sources=sources).params_, expected)


@pytest.mark.filterwarnings("ignore:Poor overlap")
def test_later_years_are_not_taken_for_other_units():
    years = {
        "X": FRAME.assign(c=2019 + np.arange(600) % 2),
        "X_target": TARGET.assign(c=2021 + np.arange(300) % 3),
    }
    assert "Poor overlap" in str(CGDRO(penalty=0.1).fit(**DATA | years).diagnostics())


def test_formula_terms_and_coded_levels():
    frame, target = (
        FRAME.assign(out=y, code=np.arange(600) % 2),
        TARGET.assign(code=np.arange(300) % 2),
    )
    model = CGDRO(formula="out ~ C(code) + center(a) + a:b").fit(
        frame, sources=sources, X_target=target
    )
    assert model.param_names_ == ["Intercept", "C(code)[T.1]", "center(a)", "a:b"]
    assert_allclose(model.predict_proba(target[:2]), model.predict_proba(target)[:2])
    with pytest.raises(ValueError, match=r"never saw the levels.*7"):
        model.predict(target.assign(code=7))


@settings(max_examples=10)
@given(st.lists(st.floats(-6, 8), min_size=3, max_size=3), st.floats(-3000, 3000))
def test_units_change_only_the_units(powers, offset):
    scale = 10 ** np.array(powers)
    moved = answer(X=(X + offset) * scale, X_target=(X_target + offset) * scale)
    assert_allclose(moved[1:, :3] * scale[:, None], clean()[1:, :3], atol=1e-6)


def test_a_constant_column_of_ones_own_is_an_intercept():
    own = {name: np.c_[np.full(len(DATA[name]), 2), DATA[name]] for name in ("X", "X_target")}
    assert_allclose(
        answer({"fit_intercept": False}, **own)[:, :3].T * [2, 1, 1, 1], clean()[:, :3].T, atol=1e-7
    )


def test_missing_rows_can_be_dropped_from_everything_together():
    weights = np.random.default_rng(0).uniform(1, 2, 600)
    holed = {
        "X": np.r_[[[np.inf, 0, 0]], X[:3], X],
        "y": pd.array([0, None, 0, 0, *y], "Int64"),
        "sources": [0, 0, None, 0, *sources],
        "sample_weight": np.r_[1, 1, 1, np.nan, 1e6 * weights],
        "X_target": np.r_[X_target, [[0, np.nan, 0]]],
    }
    assert_allclose(answer({"missing": "drop"}, **holed), answer(sample_weight=weights), atol=1e-7)
    assert "5 rows with missing values" in str(CGDRO(missing="drop").fit(**holed).summary())


def test_target_weights_count_like_repeated_rows():
    counts = np.r_[np.full(40, 2), np.zeros(40), np.ones(220)].astype(int)
    exact = {"outcome_model": "none", "covariate_shift": False}
    weighted, repeated = (
        answer(exact, target_weight=counts),
        answer(exact, X_target=X_target.repeat(counts, 0)),
    )
    assert_allclose(weighted[:, 0], repeated[:, 0], atol=1e-8)


def test_names_stay_text():
    names = ["<b>âge</b>", "cost $ in $", "a b"]
    frames = {"X": FRAME.set_axis(names, axis=1), "X_target": TARGET.set_axis(names, axis=1)}
    result = (
        CGDRO().fit(**DATA | frames | {"sources": np.array(["<i>", r"$\x$", "c"])[sources]}).infer()
    )
    html = result._repr_html_()
    assert all(name in str(result) for name in names)
    assert "&lt;b&gt;âge" in html
    assert "<b>" not in html
    assert "<i>" not in html
    assert [label.get_text() for label in result.plot().get_yticklabels()][1:] == names
    result.plot_weights().figure.canvas.draw()  # would fail if `$\x$` were read as mathematics


def frames(**columns):
    return {"X": FRAME.assign(**columns), "X_target": TARGET.assign(**columns)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"X": FRAME.assign(b=FRAME["b"].mask(FRAME.index < 7))},
            r"column 'b' of X \(7 of 600.*drop",
        ),
        ({"X_target": np.r_[X_target, [[0, 0, np.inf]]]}, r"'x2' of X_target \(1 of 301"),
        ({"X": np.ma.masked_greater(X, 9)}, "NaN or infinity"),
        ({"X": FRAME, "y": pd.Series(y)[::-1]}, "indexes of X and y hold the same labels"),
        ({"X": FRAME, "X_target": TARGET[["a", "b"]]}, r"X_target lacks the columns \['c'\]"),
        ({"X_target": X_target[:, :2]}, "X_target has 2 features"),
        (
            {"X": FRAME, "X_target": TARGET.assign(b=50 + 10 * TARGET["b"])},
            "different scale.*'b'.*scaler",
        ),
        ({"X": 5e4 + 1e3 * X}, "different scale"),
        ({"X": X.clip(3) - 3, "X_target": 100 * (X_target.clip(3) - 3)}, "different scale"),
        ({"X": ((X > 0) - 0.45) / 0.5, "X_target": X_target > 0}, "different scale"),
        ({"sample_weight": sources > 0}, r"Every row of the sources \['0'\]"),
        ({"y": y[1:]}, "y has 599 rows, but X has 600"),
        ({"sources": sources[1:]}, "sources has 599 rows"),
        ({"X_target": X_target[:0]}, "X_target has no rows"),
        ({"y": 0 * y}, "y has one class"),
        ({"y": X[:, 0] / 7}, "continuous"),
        ({"y": np.c_[y, y]}, "one value per row"),
        ({"sources": np.arange(600)}, "at least 2 rows"),
        ({"sources": "site", "X": FRAME}, r"lacks the columns \['site'\]"),
        ({"sample_weight": y - 0.5}, "sample_weight must be 0 or more"),
        (frames(c=lambda f: 2 * f["a"] + 1), r"\['a', 'c'\] are collinear"),
        (frames(c=0.1), r"\['c'\] are constant"),
        (
            {"X": FRAME.assign(c=WARDS), "X_target": TARGET.assign(c="gen")},
            r"In X_target.*c\[icu\]",
        ),
        (
            {"X": FRAME.assign(c="er"), "X_target": TARGET.assign(c=TARGET_WARDS)},
            r"In X, .*c\[icu\]",
        ),
        ({"X_target": X_target[:3]}, "more parameters than rows"),
        ({"y": X[:, 1] > 0}, r"perfect separation, mainly along \['x1'\].*penalty"),
        (
            {
                "X": np.c_[X[:, :2], y * (X[:, 2] > 6)],
                "X_target": np.c_[X_target[:, :2], X_target[:, 2] > 8],
            },
            r"separation, mainly along \['x2'\]",
        ),
        (
            frames(c=lambda f: (f.index / 7).astype(str).where(f.index > 0, "n/a")),
            "numbers as text.*n/a",
        ),
        (frames(c=lambda f: "id" + f.index.astype(str)), "identifier"),
        ({"X": FRAME.set_axis(list("aab"), axis=1)}, "more than one column named"),
        ({"y": np.arange(600), "sources": np.arange(600) // 20}, "GB"),
    ],
)
def test_bad_data_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        CGDRO().fit(**DATA | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": sparse.csr_array(X)}, "sparse"),
        (frames(c=pd.Timestamp("2020-01-01")), "Column 'c' holds datetime"),
        ({"sources": [1, "a"] * 300}, "sources mixes labels"),
    ],
)
def test_wrong_types_are_named(changes, message):
    with pytest.raises(TypeError, match=message):
        CGDRO().fit(**DATA | changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "adam"}, r"solver must be one of \['newton', 'mirror_prox'\]"),
        ({"missing": "ignore"}, "missing must be one of"),
        ({"n_folds": 1}, "n_folds must be an integer of at least 2"),
        ({"penalty": -1}, "penalty"),
        ({"batch_size": 0}, "batch_size"),
        ({"random_state": "seed"}, "random_state"),
        ({"device": "abacus"}, "not among JAX's devices"),
        ({"outcome_model": "forest"}, "outcome_model"),
        ({"formula": "~ a + nowhere"}, "nowhere"),
        ({"formula": "~ a + ("}, "formula"),
        ({"formula": "~ np.log(a)"}, r"NaN or infinity in column 'np.log\(a\)'"),
        ({"formula": "~ b + I(a - a.mean())"}, "depends on the other rows"),
        ({"formula": "~ b + I(a > np.median(a))"}, "depends on the other rows"),
        ({"formula": "a ~ b"}, "not both"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        CGDRO(**options).fit(**DATA | frames())


def test_a_penalty_admits_separation_and_collinearity():
    doubled = frames(c=lambda f: f["b"])
    model = CGDRO(penalty=0.01).fit(**DATA | doubled | {"y": X[:, 1] > 0})
    assert model.params_[2] == pytest.approx(model.params_[3])
    assert model.score(doubled["X"], X[:, 1] > 0) > 0.95
