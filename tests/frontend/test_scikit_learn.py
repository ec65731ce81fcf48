import pickle

import jax
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxstat import CGDRO
from tests.helpers import BINARY

X, y, sources, X_target = BINARY.sample(0).values()


# The checks fit separated and collinear data, which only a penalised model accepts.
@parametrize_with_checks([CGDRO(penalty=0.01)])
@pytest.mark.filterwarnings("ignore::jaxstat.DataWarning")
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipelines_and_grid_search_route_the_target():
    with sklearn.config_context(enable_metadata_routing=True):
        model = CGDRO().set_fit_request(sources=True, X_target=True)
        pipeline = make_pipeline(StandardScaler(), model, transform_input=["X_target"])
        search = GridSearchCV(
            pipeline,
            {"cgdro__penalty": [0, 10]},
            scoring="neg_log_loss",
            cv=KFold(3, shuffle=True, random_state=0),
        )
        search.fit(50 + 10 * X, y, sources=sources, X_target=50 + 10 * X_target)
        direct = CGDRO().fit(X, y, sources=sources, X_target=X_target)
        assert search.best_params_ == {"cgdro__penalty": 0}
        assert_allclose(search.predict_proba(50 + 10 * X), direct.predict_proba(X), atol=1e-7)
        with pytest.raises(ValueError, match="transform_input"):
            make_pipeline(StandardScaler(), model).fit(
                50 + 10 * X, y, sources=sources, X_target=50 + 10 * X_target
            )


def test_fits_and_results_survive_pickling_and_cloning():
    frame = pd.DataFrame(X, columns=list("abc")).assign(out=y)
    model = CGDRO(
        formula="out ~ a + center(b) + C(c > 0)",
        device=jax.devices()[0],
        random_state=jax.random.key(1),
    )
    result = model.fit(frame, sources=sources, X_target=frame[::2]).infer()
    model_copy, result_copy = pickle.loads(pickle.dumps((model, result)))
    assert_allclose(model_copy.infer().conf_int(), result.conf_int())
    assert_allclose(result_copy.predict_interval(frame[:3]), result.predict_interval(frame[:3]))
    assert_allclose(
        clone(model).fit(frame, sources=sources, X_target=frame[::2]).params_, model.params_
    )
