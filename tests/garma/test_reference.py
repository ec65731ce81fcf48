"""Seventeen cases computed with R's BTSR 1.0.0, and with an independent likelihood."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxstat import GARMA
from tests.garma.plain import slopes_of

FOLDER = Path(__file__).parents[2].parent / "shared/reference/garma"
CASES = json.loads((FOLDER / "expected.json").read_text())["cases"] if FOLDER.exists() else []
FAMILIES = {"MARMA": "matsuoka", "BARMA": "beta", "KARMA": "kumaraswamy", "UWARMA": "unit_weibull"}


@pytest.mark.skipif(not CASES, reason="the reference cases are not part of the repository")
@pytest.mark.filterwarnings("ignore::jaxstat.DataWarning")
@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_case(case):
    frame, n, columns = pd.read_csv(FOLDER / case["file"]), case["n"], case["x_columns"]
    X, future = (frame[columns][:n], frame[columns][n : n + 12]) if columns else (None, None)

    def fit(**options):
        return GARMA(
            (case["p"], case["q"]),
            FAMILIES[case["family"]],
            case["link"],
            quantile=case["rho"] or 0.5,
            x_in_ar=case["x_in_ar"],
            error_scale=case["error_scale"],
            condition=case["m"],
            **options,
        ).fit(frame["y"][:n], X)

    given, btsr, independent = case["btsr_at"], case["btsr_fit"], case["independent"]
    at = fit(fixed=given["params"])
    assert_allclose(at.loglik_, given["loglik"], 0, 1e-7)
    assert_allclose(
        at.fitted_.iloc[[*range(5), -1]], [*given["mu_first5"], given["mu_last"]], 0, 1e-9
    )
    assert_allclose(at.predict(12, future), given["forecast"], 0, 1e-9)
    assert_allclose(at.residuals()[:5], independent["quantile_resid_at_first5"], 0, 1e-7)
    score = slopes_of(lambda params: fit(fixed=params).loglik_, np.array(given["params"]), 1e-6)
    assert_allclose(score, independent["score_at"], 1e-5, 1e-5)

    best = fit()
    assert best.converged_
    assert best.loglik_ >= btsr["loglik"] - 1e-6
    assert_allclose((best.params_ - independent["params"]) / independent["se_expected"], 0, 0, 0.01)
    assert_allclose(best.stderr_, independent["se_expected"], 1e-3)
    assert_allclose(fit(cov_type="observed").stderr_, independent["se_observed"], 1e-3)
    assert_allclose(best.predict(12, future), independent["forecast"], 0, 1e-5)
    gained = 2 * (best.loglik_ - btsr["loglik"])
    assert_allclose([best.aic_ + gained, best.bic_ + gained], [btsr["aic"], btsr["bic"]], 0, 1e-6)
    if btsr["se_trusted"]:
        assert_allclose(best.stderr_, btsr["se"], 0.021)
