"""Scores the answers to a `Problem`, in the same way for fitserve and for each peer."""

import numpy as np
from sklearn import metrics


def accuracy(problem, answers):
    return {"accuracy": float(np.mean(answers == problem.truth))}


def r2(problem, answers):
    return {"R²": metrics.r2_score(problem.truth, answers)}


def pinball(problem, answers):
    return {"D² of pinball loss": metrics.d2_pinball_score(problem.truth, answers, alpha=0.9)}


def percentage(problem, answers):
    return {"1 − MAPE": 1 - metrics.mean_absolute_percentage_error(problem.truth, answers)}


def rmse(problem, answers):
    return {"RMSE": float(np.sqrt(np.mean((problem.truth - answers) ** 2)))}


def roc_auc(problem, normality):
    """Score anomaly detection. As in scikit-learn, a lower `normality` is more anomalous."""
    return {"ROC AUC": metrics.roc_auc_score(problem.truth, -normality)}


def clustered(problem, clusters):
    """The share of the test rows' variance that lies between their clusters."""
    groups = (problem.test[clusters == cluster] for cluster in np.unique(clusters))
    inertia = sum(len(group) * group.var(axis=0).sum() for group in groups)
    return {"variance": 1 - inertia / len(clusters) / problem.test.var(axis=0).sum()}


def projected(problem, codes):
    """The share of the test rows' variance that a linear map from the codes gives back."""
    codes, rows = codes - codes.mean(axis=0), problem.test - problem.test.mean(axis=0)
    return {"variance": (codes @ np.linalg.lstsq(codes, rows)[0]).var(0).sum() / rows.var(0).sum()}


def unmixed(problem, codes):
    """The mean correlation of each source with the component most like it."""
    count = problem.truth.shape[1]
    correlations = np.corrcoef(problem.truth, codes, rowvar=False)[:count, count:]
    return {"correlation": np.abs(correlations).max(axis=1).mean()}


def ndcg(problem, rankings):
    discounts = 1 / np.log2(np.arange(2, 12))
    gains = [
        sum(discount for discount, item in zip(discounts, ranking, strict=False) if item in wanted)
        / discounts[: len(wanted)].sum()
        for ranking, wanted in zip(rankings, problem.truth, strict=True)
    ]
    return {"NDCG@10": np.mean(gains)}
