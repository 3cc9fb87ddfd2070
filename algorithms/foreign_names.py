"""What scikit-learn, LightGBM and XGBoost call our algorithms, parameters and values.

These names are never accepted, since their meanings often differ a little. They only let an error
say which of our names to use.
"""

from collections.abc import Collection, Hashable

ALGORITHMS = {
    theirs: ours
    for ours, names in {
        "gradient_boosting": "xgboost xgb lightgbm lgbm catboost gbm gbdt hist_gradient_boosting",
        "linear_regression": "ridge lasso elastic_net ols",
        "svm": "svc linear_svc",
        "naive_bayes": "gaussian_nb multinomial_nb",
        "averaging": "voting",
        "ica": "fast_ica",
    }.items()
    for theirs in names.split()
}

# Each of our parameters, and their names for it. Where one of their names stands for several of
# ours, the first that the algorithm has is meant: `n_estimators` is `trees` in a forest.
_PARAMETERS = {
    "seed": "random_state random_seed",
    "trees": "n_estimators num_trees",
    "bags": "n_estimators",
    "iterations": "n_estimators num_trees num_iterations num_boost_round num_round max_iter n_iter",
    "learning_rate": "eta eta0 learning_rate_init shrinkage_rate",
    "leaves": "num_leaves max_leaves max_leaf_nodes",
    "min_leaf": "min_samples_leaf min_child_samples min_data_in_leaf min_child_weight",
    "min_gain": "min_impurity_decrease min_split_gain min_gain_to_split min_split_loss",
    "column_share": "max_features colsample_bytree feature_fraction",
    "sample_share": "max_samples subsample bagging_fraction",
    "sample_size": "max_samples",
    "patience": "n_iter_no_change early_stopping_rounds early_stopping_round",
    "tolerance": "tol",
    "class_weight": "scale_pos_weight is_unbalance",
    "c": "C",
    "l1": "reg_alpha lambda_l1 l1_ratio",
    "l2": "C alpha penalty lambda reg_lambda lambda_l2 l2_regularization",
    "alpha": "ccp_alpha",
    "smoothing": "alpha var_smoothing",
    "multiclass": "multi_class",
    "hidden": "hidden_layer_sizes",
    "base": "estimator base_estimator",
    "members": "estimators",
    "confidence": "threshold",
    "neighbors": "n_neighbors",
    "clusters": "n_clusters",
    "start": "init",
    "restarts": "n_init",
    "components": "n_components",
    "states": "n_components",
    "factors": "n_components",
    "covariance": "covariance_type",
}

_DIFFERENCES = {
    ("C", "l2"): "which is 1/C",
    ("penalty", "l2"): "which is the penalty's strength",
    ("l1_ratio", "l1"): "which is the L1 penalty's strength",
    ("max_features", "column_share"): "which is a share from 0 to 1",
    ("min_child_weight", "min_leaf"): "which counts rows",
    ("scale_pos_weight", "class_weight"): 'such as {"yes": 10}',
    ("is_unbalance", "class_weight"): 'with the value "balanced"',
}

# For each of our parameters, their values and ours.
_VALUES: dict[str, dict[Hashable, str | None]] = {
    "kernel": {"rbf": "gaussian", "poly": "polynomial"},
    "gamma": {"scale": None, "auto": None},
    "activation": {"logistic": "sigmoid"},
    "start": {"k-means++": "kmeans++"},
    "covariance": {"diag": "diagonal"},
    "multiclass": {"ovr": "one_vs_all", "multinomial": "softmax"},
    "class_weight": {"balanced_subsample": "balanced"},
    "max_depth": {-1: None, 0: None},
    "batch_size": {"auto": None},
    "shrinkage": {"auto": None},
    "solver": {
        "newton-cg": "newton",
        "newton-cholesky": "newton",
        "cholesky": "normal_equation",
        "svd": "normal_equation",
        "sparse_cg": "conjugate_gradient",
        "liblinear": "auto",
        "sag": "auto",
        "saga": "auto",
    },
}


def our_parameter(name: object, known: Collection[str]) -> str | None:
    """Describe the one of the `known` parameters that another library calls `name`, if any."""
    for ours, theirs in _PARAMETERS.items():
        if ours in known and name in theirs.split():
            difference = _DIFFERENCES.get((str(name), ours))
            return f"{ours!r}, {difference}" if difference else repr(ours)
    return None


def our_values(parameter: str, value: object) -> list[str | None]:
    """List our value for what another library calls `value`. The list is empty if there is none."""
    ours = _VALUES.get(parameter, {})
    return [ours[value]] if isinstance(value, str | int) and value in ours else []
