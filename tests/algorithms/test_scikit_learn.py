"""The estimators inside scikit-learn's tools, and under its own checks."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from algorithms import catalogue
from algorithms.decomposition.pca import PCA
from algorithms.linear.logistic import LogisticRegression
from tests.algorithms.quick import OUTPUTS

# The checks that do not apply: to any estimator, or to those named.
NOT_FOR_ANY = {
    "check_estimators_unfitted": "It wants scikit-learn's own NotFittedError class.",
    "check_supervised_y_2d": "It wants scikit-learn's own warning for a y of one column.",
    "check_dict_unchanged": "The first prediction caches arrays derived from the learned ones.",
}
_WEIGHTS_ARE_NOT_COPIES = (
    "A weight is not a copy of a row where rows are drawn at random, counted or made neighbours.",
    {"svm", "lda", "random_forest", "gradient_boosting", "bagging", "averaging", "mlp"}
    | {"tabular_network", "rbf_network", "label_spreading", "kmeans", "ica", "autoencoder"}
    | {"anomaly_ensemble"},
)
_SINGLE_PRECISION = (
    "It allows no float32 rounding; the contract suite checks the same within that.",
    {"mlp", "tabular_network", "autoencoder", "rbf_network", "svm"},
)
NOT_FOR_SOME = {
    "check_methods_sample_order_invariance": _SINGLE_PRECISION,
    "check_methods_subset_invariance": _SINGLE_PRECISION,
    "check_sample_weight_equivalence_on_dense_data": _WEIGHTS_ARE_NOT_COPIES,
    "check_sample_weight_equivalence_on_sparse_data": _WEIGHTS_ARE_NOT_COPIES,
    "check_class_weight_classifiers": (
        "A tree keeps pure leaves of a light class. scikit-learn's own passes only because the "
        "check sets its min_weight_fraction_leaf, which ours does not have.",
        {"decision_tree"},
    ),
    "check_classifiers_classes": (
        "It uses -1 as a class, which here marks a row with no label.",
        {"self_training", "label_spreading"},
    ),
}
# Its checks give every estimator one y and tables of any width.
CHECKED = [
    (name, task)
    for name, task in catalogue.entries()
    if task in OUTPUTS and task != "multilabel" and name != "cnn"
]


def test_estimators_work_in_a_cloned_pipeline_under_a_grid_search():
    X, y = make_classification(300, 8, random_state=0)
    pipeline = clone(make_pipeline(PCA(components=4), LogisticRegression()))
    search = GridSearchCV(pipeline, {"logisticregression__l2": [1e7, 1.0]}, scoring="neg_log_loss")
    assert search.fit(X, np.array(["no", "yes"])[y]).best_params_ == {"logisticregression__l2": 1}
    assert set(search.predict(X)) == {"no", "yes"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "task"), CHECKED)
def test_check_estimator(name, task):
    excused = NOT_FOR_ANY | {
        check: reason for check, (reason, names) in NOT_FOR_SOME.items() if name in names
    }
    estimator = catalogue.lookup(name, task)()
    results = check_estimator(estimator, expected_failed_checks=excused, on_fail=None)
    failed = {
        r["check_name"]: str(r["exception"])[:150] for r in results if r["status"] == "failed"
    }
    assert not failed, failed
    assert sum(result["status"] == "passed" for result in results) > 25
