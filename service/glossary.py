"""What each metric and each field of a model's `summary` means.

The OpenAPI document and the pages both quote these sentences, which are Markdown. Searches and
promotion take from here which way a metric is better.
"""

from typing import Literal, NamedTuple


class MetricMeaning(NamedTuple):
    text: str
    better: Literal["higher", "lower"] | None = None
    """None for a figure that describes a model without judging it."""

    def __str__(self) -> str:
        return f"{self.text} {self.better.capitalize()} is better." if self.better else self.text


def _higher(text: str) -> MetricMeaning:
    return MetricMeaning(text, "higher")


def _lower(text: str) -> MetricMeaning:
    return MetricMeaning(text, "lower")


_AVERAGED = "With no `positive` class it is the mean over classes; multi-label pools all labels."

METRICS: dict[str, MetricMeaning] = {
    # Classes, labels and anomalies.
    "accuracy": _higher(
        "The share of rows that were predicted right. For multi-label, every label must be right."
    ),
    "balanced_accuracy": _higher(
        "The mean recall of the classes that occur in the rows, so that a rare class counts as "
        "much as a common one. Labels that the model does not know are left out."
    ),
    "precision": _higher(f"Of the rows predicted positive, the share that truly are. {_AVERAGED}"),
    "recall": _higher(f"Of the truly positive rows, the share that were found. {_AVERAGED}"),
    "f1": _higher("The harmonic mean of precision and recall, from 0 to 1."),
    "macro_f1": _higher("The mean of each label's F1, so that rare labels count equally."),
    "roc_auc": _higher(
        "The probability that a positive row scores above a negative one. Guessing gives 0.5."
    ),
    "average_precision": _higher(
        "The area under the precision-recall curve. Guessing gives the share of positive rows."
    ),
    "log_loss": _lower(
        "The mean of −ln p, where p is the probability given to the true class. It punishes "
        "confident mistakes most: one with a probability of 0 costs 36."
    ),
    "hamming_loss": _lower("The share of all the rows' labels that were predicted wrong."),
    "flagged_share": MetricMeaning("The share of rows that were flagged as anomalies."),
    # Numbers.
    "rmse": _lower(
        "The root mean squared error, in the target's unit, in which large errors weigh most. For "
        "a projection it is the error of reconstructing the scaled features."
    ),
    "mae": _lower("The mean absolute error, in the target's unit."),
    "r2": _higher(
        "The share of the target's variance that is explained: 1 is perfect, and 0 is as good as "
        "its mean."
    ),
    "mape": _lower("The mean absolute error as a share of the true value, so 0.1 is 10%."),
    "rmsle": _lower("The RMSE of ln(1 + value), which measures errors as ratios."),
    "poisson_deviance": _lower("The mean Poisson deviance, which is the usual error for counts."),
    "pinball_loss": _lower(
        "The mean error of a predicted quantile q: falling short costs q for each unit, and "
        "overshooting costs 1 − q."
    ),
    "coverage": MetricMeaning(
        "For a forecast, the share of true values within its 80% interval. For a quantile, the "
        "share of targets at or below their prediction, which should be near that quantile. For a "
        "recommender, the share of all items that are in someone's top 10."
    ),
    # Forecasts.
    "mase": _lower(
        "The mean absolute error, divided for each series by the error that repeating the last "
        "season had in its history. Large and small series therefore count alike."
    ),
    "smape": _lower(
        "The mean absolute error as a share of the mean of forecast and truth, from 0 to 2."
    ),
    # Clusters and distributions.
    "silhouette": _higher(
        "How much nearer rows are to their own cluster than to the next one, from −1 to 1."
    ),
    "inertia": _lower(
        "The sum of the rows' squared distances to their centres, in the scaled features. It grows "
        "with the number of rows."
    ),
    "log_likelihood": _higher(
        "The mean of ln p, where p is the probability or density of a row or a sequence's step."
    ),
    # Rankings.
    "ndcg_at_10": _higher(
        "How near the top of a user's first 10 recommendations the items that they went on to like "
        "are, from 0 to 1."
    ),
    "recall_at_10": _higher(
        "The share of the items that a user went on to like that are in their top 10."
    ),
    "mrr": _higher("The mean of 1 / rank of a fact's true head or tail, from 0 to 1."),
    **{
        f"hits_at_{k}": _higher(f"How often a fact's true head or tail ranks in the top {k}.")
        for k in (1, 3, 10)
    },
    # Policies.
    "value": _higher(
        "The mean reward, or discounted return, that the policy is estimated to earn. The "
        "baseline's is what the logged actions earned."
    ),
    "standard_error": MetricMeaning("How uncertain the estimate of `value` is, in its unit."),
    "effective_rows": MetricMeaning("How many equally weighted rows that estimate is worth."),
    "agreement": MetricMeaning("The share of rows in which the policy takes the logged action."),
    # Monitoring.
    "rows": MetricMeaning("In the monitor, how many rows the metrics were measured on."),
}

SUMMARY: dict[str, str] = {
    # Any training.
    "rows": "How many rows were in the `train`, `validation` and `test` sets, and how many the "
    "`served` model was fitted on.",
    "leaderboard": "Each candidate that was tried, best first, with its validation `score`, the "
    "`rows` that it was fitted on and any `weight` that it has in the served average.",
    "metric": "The metric that the candidates were ranked by.",
    "folds": "How many folds the candidates were compared on.",
    "reason": "Why this candidate was chosen.",
    "members": "The models that are averaged, each with its `algorithm`, `weight` and `summary`.",
    "cost_curve": "What the fit minimised, at each recorded step. It should fall and level off.",
    "validation_cost_curve": "The same cost on the validation rows. A rise shows overfitting.",
    "cost": "The last value of what the fit minimised.",
    "iterations": "How many steps or boosting rounds the fit took.",
    "stopped": "Why the fit ended.",
    "capacity": "The number of `parameters` and, where it is known, the `vc_dimension` with the "
    "`generalisation_bound` on the gap between the training and the true error rate.",
    # Classes and numbers.
    "classes": "The classes or labels, in the order of `probabilities` and `confusion_matrix`.",
    "positive": "The class that precision, recall, the curves and the threshold speak of.",
    "threshold": "The probability or anomaly score above which a row is predicted positive.",
    "confusion_matrix": "Counts of held-out rows, with a row for each true class and a column for "
    "each predicted class, both in the order of `classes`. The diagonal is what was right.",
    "roc_curve": "The `true_positive_rate` against the `false_positive_rate` on held-out rows, "
    "as the threshold falls. A better curve is nearer the top left.",
    "precision_recall_curve": "The `precision` against the `recall` on held-out rows, as the "
    "threshold falls. A better curve is nearer the top right.",
    "residuals": "The truth less the prediction, on held-out rows: as a histogram (`edges`, "
    "`counts`), and as `p10`, `median` and `p90` in bands of the `predicted` value.",
    "importances": "How much the model relies on each input. Larger means more.",
    "labels": "For multi-label, the summary of each label's classifier.",
    "chain": "Whether each label's classifier also sees the labels before it.",
    # Linear models.
    "coefficients": "How much the prediction, or a class's or an action's score, rises for one "
    "unit of each feature. Sizes can be compared only where units can.",
    "intercept": "The prediction or score when every feature is 0, or a recommender's mean rating.",
    "in_favour_of": "The class that a positive coefficient makes likelier.",
    "l2": "The strength of the penalty on large weights that was used.",
    "noise_variance": "The estimated variance of the target around its prediction.",
    "log_likelihood": "The log-likelihood of the training rows, if that noise is Gaussian.",
    "shrinkage": "How far the covariance matrix was shrunk to steady it, from 0 to 1.",
    # Trees.
    "trees": "How many trees the model has.",
    "leaves": "How many leaves its trees have in all.",
    "tree": "The tree from its root. Each of a node's `branches` says `when` a row takes it.",
    "rules": "The same tree, as one rule for each leaf.",
    "alpha": "The price of a leaf with which the tree was pruned.",
    "gains": "How much splitting the root by each feature would lower the impurity.",
    "gain_ratios": "Each of those gains, divided by the entropy of its split.",
    "thresholds": "The value at which each number would best split the root.",
    "out_of_bag": "A metric on the training rows, each predicted by the trees that did not see it.",
    "bags": "How many models were fitted on resampled rows.",
    # Naive Bayes.
    "priors": "Each class's probability before any input is seen.",
    "means": "The mean of each number, for each class or hidden state.",
    "deviations": "The standard deviation of each number, for each class.",
    "frequencies": "The probability of each category, for each class.",
    "telling_words": "The words that speak most for each class.",
    # Kernels and networks.
    "kernel": "The support vector machine's kernel.",
    "gamma": "The kernel's scale. The higher it is, the shorter is the reach of each row or unit.",
    "support_vectors": "How many training rows the boundary rests on: `free` ones lie on the "
    "margin, and `bound` ones inside it.",
    "landmarks": "How many training rows the kernel was approximated with.",
    "units": "How many radial basis functions the network has.",
    "layers": "The network's layers.",
    "shape": "The shape of the images that the network takes.",
    "epochs": "How many passes over the rows the kept weights had.",
    "gradient_check": "Whether backpropagation agreed with finite differences.",
    # Partly labelled rows.
    "labelled_rows": "How many training rows had a label.",
    "self_labelled_rows": "How many more the model labelled itself.",
    "rounds": "How many rounds of labelling that took.",
    "graph_rows": "How many rows the labels were spread over.",
    "rows_by_class": "How many of those ended in each class.",
    # Clusters and projections.
    "clusters": "How many clusters there are.",
    "centers": "Each cluster's mean of each feature. A prediction is a position in this list.",
    "sizes": "How many training rows each cluster has.",
    "inertia": METRICS["inertia"].text,
    "elbow": "The `inertia` for each number of `clusters`. Past the bend, more gain little.",
    "components": "How many axes a projection has, or how many Gaussians an anomaly detector has.",
    "loadings": "For each of the first axes, the weights of the features that matter most to it.",
    "explained_variance": "The share of the variance that each axis holds.",
    "retained_variance": "The share of the variance that all the axes hold together.",
    # Anomalies.
    "score_histogram": "How many `normal` and `anomalous` held-out rows scored between `edges`.",
    "context": "The categories and times by which a row's normal values may vary.",
    "normal_depends_on": "The combinations of those that were found to matter.",
    "prototypes": "How many typical rows a new row is compared with.",
    "covariance": "Whether the numbers were modelled one by one, or with their correlations.",
    "typical": "The typical value of each number.",
    "normal_range": "Each number's range, three standard deviations to either side of that value.",
    "log_transformed": "The skewed numbers, whose logarithms were modelled.",
    "constant": "The numbers that hardly varied in training.",
    "constant_columns": "The features that did not vary in training.",
    "sample_size": "How many rows each isolation tree was grown on.",
    # Recommenders.
    "users": "How many users the model knows.",
    "items": "How many items it knows.",
    "attributes": "The items' attributes, which `where` and `boost` can name.",
    "predicts": "Whether `/predict` gives a `rating`, or a `score` that only ranks.",
    "rating_type": "Whether ratings run from dislike to like (`explicit`), or are amounts that "
    "all count as liking (`implicit`).",
    "liked_from": "The lowest rating that counts as liking an item.",
    "event_weights": "How much each kind of event counts.",
    "personal_weight": "The weight of a user's own taste in a ranking, where popularity has 1.",
    "popularity_power": "At 1, taste only reorders popular items; at 0, it can lift any item.",
    "half_life": "The age at which an event counts half towards popularity, in days for dates.",
    "max_items": "How many of the commonest items were solved for exactly.",
    "weights": "The weight of each recommender in the blend.",
    "member_params": "The parameters of each of those recommenders.",
    # Sequences, inference and knowledge graphs.
    "observed": "The columns that make up an observation.",
    "states": "The hidden states of a sequence model, or how many states a policy's table has.",
    "initial": "The probability of starting in each state.",
    "transitions": "The probability of going from the row's state to the column's state.",
    "variances": "The variance of each number, for each hidden state.",
    "commonest_symbols": "For each hidden state, its likeliest observations.",
    "values": "The values that each field can take.",
    "range_ends": "Where each number was cut into ranges.",
    "maximal_cliques": "The groups of fields that depend directly on one another.",
    "log_partition": "The logarithm of the constant that makes the probabilities add up to 1.",
    "approximate": "Whether the network is too large for exact answers.",
    "entities": "How many different heads and tails the graph has.",
    "relations": "How many different relations it has.",
    "facts": "How many facts it stores.",
    # Forecasts.
    "series": "How many series the model has values of.",
    "step": "The time from one value to the next, as found from the times.",
    "seasons": "How many steps there are in each cycle that was looked for, such as a week.",
    "gaps": "Whether a step with no value was taken as `zero` or as `unknown`.",
    "horizon": "How many steps ahead the model was trained and measured for.",
    "preview": "For the largest few series, their last values (`history`), then the forecast "
    "`values` with their 80% `lower` and `upper` bounds, and the `times` of both.",
    "forecaster_weights": "The weight of each forecaster in the served mean.",
    "backtest_mase": "Each forecaster's MASE in the backtest that chose those weights.",
    "forms": "How many series got each form of exponential smoothing.",
    # Policies and imported models.
    "actions": "The actions that the policy chooses among.",
    "times_taken": "How often the log took each action.",
    "method": "Whether the actions' values are held in a `table`, or `fitted` by a regressor.",
    "output": "The output of the ONNX graph that is served.",
}
