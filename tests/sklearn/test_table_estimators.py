import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from table_cases import checkerboard, hide, low_rank, rmse

import kernmend as km
from kernmend._models.imputation.registry import IMPUTERS
from kernmend.sklearn import ConvexBiclustering, MultiscaleClustering, MultiscaleImputer

ESTIMATORS = [MultiscaleImputer(), MultiscaleClustering(), ConvexBiclustering()]


@estimator_checks.parametrize_with_checks([*ESTIMATORS, MultiscaleImputer("knn")])
def test_conventions(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_feature_names_and_set_output(estimator, check):
    check(type(estimator).__name__, estimator)


@pytest.mark.parametrize("method", IMPUTERS)
def test_training_rows_get_the_fill_of_impute_and_new_rows_are_independent(method):
    X = hide(low_rank(60, 6), 0.25)
    imputer = pickle.loads(pickle.dumps(MultiscaleImputer(method).fit(X[:45])))
    together = imputer.transform(X)
    np.testing.assert_array_equal(together[:45], km.impute(X[:45], method))
    np.testing.assert_allclose(np.vstack([imputer.transform([x]) for x in X[45:]]), together[45:])
    np.testing.assert_array_equal(together[~np.isnan(X)], X[~np.isnan(X)])


@pytest.mark.parametrize("shape", [(400, 15), (50, 120)])
@pytest.mark.parametrize("kind", ["low rank", "blocks"])
@pytest.mark.long
def test_new_rows_are_filled_nearly_as_well_as_in_a_joint_fit(kind, shape):
    truth = low_rank(*shape) if kind == "low rank" else checkerboard(*shape)[0]
    X, new = hide(truth, 0.3), slice(shape[0] * 4 // 5, None)
    apart = MultiscaleImputer().fit(X[: new.start]).transform(X[new])
    assert rmse(apart, truth[new], X[new]) < 1.15 * rmse(km.impute(X)[new], truth[new], X[new])


def test_holes_appear_only_after_the_fit():
    truth = low_rank(200, 10)
    X = hide(truth[150:], 0.3)
    joint = km.impute(np.vstack([truth[:150], X]))[150:]
    apart = MultiscaleImputer().fit(truth[:150]).transform(X)
    assert rmse(apart, truth[150:], X) < 1.1 * rmse(joint, truth[150:], X)


def test_awkward_new_rows():
    X = hide(low_rank(50, 4), 0.1)
    X[:, 3] = 7
    imputer = MultiscaleImputer().fit(X)
    with pytest.warns(km.DataWarning, match="row 0"):
        filled = imputer.transform([[np.nan] * 4, [1e300, np.nan, 0, -1e300]])
    assert np.isfinite(filled).all()
    assert filled[0, 3] == 7
    masked = np.ma.masked_invalid(X + 1)
    masked.data[masked.mask] = 99
    np.testing.assert_array_equal(imputer.transform(masked), imputer.transform(X + 1))
    with pytest.raises(ValueError, match="row 1, column 'b' is 'x'"):
        MultiscaleImputer().fit(pd.DataFrame({"a": [1, 2], "b": [3, "x"]}))


def test_imputer_in_a_cross_validated_pipeline():
    truth, labels, _ = checkerboard(90, 12)
    pipeline = make_pipeline(MultiscaleImputer("kriging"), LogisticRegression())
    assert cross_val_score(pipeline, hide(truth, 0.3), labels, cv=3).mean() > 0.95


def test_clustering_matches_the_function_and_places_new_rows():
    truth, labels, _ = checkerboard(120, 20)
    X = hide(truth, 0.3)
    model = MultiscaleClustering(3).fit(X[:90])
    np.testing.assert_array_equal(model.labels_, km.cluster(X[:90], 3))
    np.testing.assert_array_equal(model.predict(X[:90]), model.labels_)
    assert adjusted_rand_score(labels, model.predict(X)) == 1


def test_biclustering_lists_its_blocks_and_places_new_rows():
    X, rows, columns = checkerboard(80, 24)
    model = ConvexBiclustering(2, 2).fit(X[:60])
    assert adjusted_rand_score(rows, model.predict(X)) == 1
    assert adjusted_rand_score(columns, model.column_labels_) == 1
    assert model.rows_.shape == (6, 60)
    assert sum(np.prod(model.get_shape(i)) for i in range(6)) == 60 * 24
    assert all(np.ptp(model.get_submatrix(i, model.smooth_)) == 0 for i in range(6))
    np.testing.assert_array_equal(model.transform(X[:60]), model.smooth_)
