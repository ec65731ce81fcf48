"""Calibration and prediction from given outputs, so that no model's time is counted."""

from functools import partial

import numpy as np

from benchmarks.harness import Case, timed

# 1 − 0.875 is exact, so the peers' ranks do not depend on rounding.
ALPHA = 0.125


def probabilities(seed, *, rows, classes=10, calibration=10_000):
    rng = np.random.default_rng(seed)
    P = rng.exponential(size=(calibration + rows, classes)) ** 3
    P /= P.sum(1, keepdims=True)
    y = (P[:calibration].cumsum(1) < rng.random((calibration, 1))).sum(1)
    return P[:calibration], y, P[calibration:]


def predictions(seed, *, rows, calibration=10_000):
    """Calibration rows and new rows of (prediction, scale, group), with outcomes between."""
    rng, n_rows = np.random.default_rng(seed), calibration + rows
    columns = rng.normal(size=n_rows), rng.uniform(0.5, 2, n_rows), rng.integers(10, size=n_rows)
    y = (columns[0] + columns[1] * rng.normal(size=n_rows))[:calibration]
    return [x[:calibration] for x in columns], y, [x[calibration:] for x in columns]


def sets(data, device, **options):
    import jaxstat

    P, y, P_new = data
    return jaxstat.ConformalClassifier(device=device, **options).fit(P, y).predict_set(P_new, ALPHA)


def p_values(data, device):
    import jaxstat

    P, y, P_new = data
    return jaxstat.ConformalClassifier(device=device).fit(P, y).p_values(P_new)


def intervals(data, device, *, scale=False, groups=False):
    import jaxstat

    def per_row(columns):
        return {"scale": columns[1] if scale else None, "groups": columns[2] if groups else None}

    old, y, new = data
    fit = jaxstat.ConformalRegressor(device=device).fit(old[0], y, **per_row(old))
    return fit.predict_interval(new[0], ALPHA, **per_row(new)).to_numpy()


def given_model(n_classes=None):
    """A fitted model for MAPIE, whose rows are its outputs."""
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

    class Given(ClassifierMixin if n_classes else RegressorMixin, BaseEstimator):
        def fit(self):
            self.classes_, self.n_features_in_ = np.arange(n_classes or 0), n_classes or 1
            return self

        def predict_proba(self, X):
            return X

        def predict(self, X):
            # MAPIE also asks for point predictions, which this spares it the work of.
            return np.zeros(len(X), int) if n_classes else X[:, 0]

    return Given().fit()


def mapie_sets(data, *, score="lac", **options):
    from mapie.classification import SplitConformalClassifier

    P, y, P_new = data
    model = given_model(P.shape[1])

    def run():
        fit = SplitConformalClassifier(model, 1 - ALPHA, score, random_state=0).conformalize(P, y)
        return fit.predict_set(P_new, options)[1][..., 0]

    return timed(run)


def crepes_sets(data, *, method="predict_set", by_class=False, most=20_000):
    """It loops over rows in Python, so a part is timed and the time scaled."""
    from crepes import ConformalClassifier
    from crepes.extras import hinge

    P, y, P_new = data
    classes, part = np.arange(P.shape[1]), P_new[:most]
    options = {"smoothing": False} | ({"confidence": 1 - ALPHA} if "set" in method else {})
    bins = y if by_class else None
    fit, fitting = timed(lambda: ConformalClassifier().fit(hinge(P, classes, y), bins))
    predict = partial(getattr(fit, method), **options)

    def run():
        if not by_class:
            return predict(hinge(part))
        return np.column_stack([predict(1 - part[:, j], np.full(len(part), j)) for j in classes])

    answer = np.full(P_new.shape, np.nan)
    answer[:most], seconds = timed(run)
    return answer, fitting + seconds * len(P_new) / len(part)


def mapie_intervals(data):
    from mapie.regression import SplitConformalRegressor

    (old, *_), y, (new, *_) = data
    model = given_model()

    def run():
        fit = SplitConformalRegressor(model, 1 - ALPHA).conformalize(old[:, None], y)
        return fit.predict_interval(new[:, None])[1][..., 0]

    return timed(run)


def crepes_intervals(data, *, scale=False, groups=False):
    from crepes import ConformalRegressor

    def per_row(columns):
        return {"sigmas": columns[1] if scale else None, "bins": columns[2] if groups else None}

    old, y, new = data

    def run():
        fit = ConformalRegressor().fit(y - old[0], **per_row(old))
        return fit.predict_int(new[0], confidence=1 - ALPHA, **per_row(new))

    return timed(run)


def share_differing(answer, expected):
    return np.mean((answer != expected)[~np.isnan(expected)])


def size_difference(answer, expected):
    """Randomised sets agree in law alone, and MAPIE's RAPS tunes its own penalty."""
    return np.abs(answer.mean() / expected.mean() - 1)


MILLION, SMALL = (
    partial(probabilities, rows=10**6),
    partial(probabilities, rows=200, calibration=500),
)
MILLION_Y, SMALL_Y = (
    partial(predictions, rows=10**6),
    partial(predictions, rows=200, calibration=500),
)
WIDE = partial(probabilities, rows=10_000, classes=1000)
SETS = {"MAPIE": mapie_sets, "crepes": partial(crepes_sets, most=2000)}
INTERVALS = {"MAPIE": mapie_intervals, "crepes": crepes_intervals}
# MAPIE admits scores within 1e-8 of its threshold.
set_case = partial(Case, tolerance=1e-6, difference=share_differing, rounds=3)


def adaptive_case(name, description, data, score):
    ours = partial(sets, conformity_score=score, randomized=True)
    peer = partial(mapie_sets, score=score, include_last_label="randomized")
    return Case(name, description, data, ours, {"MAPIE": peer}, 0.1, size_difference, rounds=3)


def interval_case(name, description, **options):
    peers = {"crepes": partial(crepes_intervals, **options)}
    return Case(name, description, MILLION_Y, partial(intervals, **options), peers)


CASES = [
    set_case("conformal-sets", "1,000,000 rows, 10 classes", MILLION, sets, SETS),
    set_case(
        "conformal-classes",
        "the same, within each class",
        MILLION,
        partial(sets, class_conditional=True),
        {"crepes": partial(crepes_sets, by_class=True, most=2000)},
    ),
    adaptive_case("conformal-aps", "the same, marginal, by randomised APS", MILLION, "aps"),
    adaptive_case("conformal-raps", "the same, by randomised RAPS", MILLION, "raps"),
    adaptive_case("conformal-wide", "10,000 rows, 1,000 classes, by APS", WIDE, "aps"),
    Case(
        "conformal-p",
        "p-values for 1,000,000 rows and 10 classes",
        MILLION,
        p_values,
        {"crepes": partial(crepes_sets, method="predict_p", most=2000)},
        rounds=3,
    ),
    set_case("conformal-small-sets", "500 calibration rows, 200 new rows", SMALL, sets, SETS),
    Case("conformal-intervals", "1,000,000 intervals", MILLION_Y, intervals, INTERVALS),
    interval_case("conformal-normalised", "the same, with a scale for each row", scale=True),
    interval_case("conformal-groups", "the same, in 10 groups", scale=True, groups=True),
    Case(
        "conformal-small-intervals", "500 calibration rows, 200 new", SMALL_Y, intervals, INTERVALS
    ),
]
