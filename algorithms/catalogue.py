"""Every algorithm, by its name in the API.

A line here enrols an algorithm in the API, in persistence and in the contract tests. It names
the module, which is imported on first use, and the class that serves each task.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Annotated, Any

from pydantic import WithJsonSchema

from algorithms import foreign_names
from algorithms.base import Algorithm
from algorithms.errors import ParameterError, suggestion


def _in(module: str, **classes: str) -> dict[str, tuple[str, str]]:
    return {task: (f"algorithms.{module}", name) for task, name in classes.items()}


def _supervised(module: str, stem: str, **others: str) -> dict[str, tuple[str, str]]:
    return _in(module, classification=f"{stem}Classifier", regression=f"{stem}Regressor", **others)


CATALOGUE = {
    "linear_regression": _in("linear.regression", regression="LinearRegression"),
    "logistic_regression": _in("linear.logistic", classification="LogisticRegression"),
    "svm": _in("svm.classifier", classification="SupportVectorMachine"),
    "naive_bayes": _in("bayes.naive", classification="NaiveBayes"),
    "lda": _in("bayes.discriminant", classification="LDAClassifier", projection="LDAProjector"),
    "decision_tree": _supervised("trees.decision_tree", "DecisionTree"),
    "random_forest": _supervised("ensembles.forest", "RandomForest"),
    "gradient_boosting": _supervised("ensembles.boosting", "GradientBoosting"),
    "bagging": _supervised("ensembles.bagging", "Bagging"),
    "averaging": _supervised("ensembles.averaging", "Averaging"),
    "mlp": _supervised("neural.mlp", "MLP", multilabel="MLPLabeller"),
    "tabular_network": _supervised("neural.tabular", "TabularNetwork"),
    "rbf_network": _supervised("neural.rbf", "RBFNetwork"),
    "cnn": _in("neural.cnn", classification="ConvolutionalNetwork"),
    "self_training": _in("semisupervised.self_training", classification="SelfTraining"),
    "label_spreading": _in("semisupervised.label_spreading", classification="LabelSpreading"),
    "kmeans": _in("cluster.kmeans", clustering="KMeans"),
    "pca": _in("decomposition.pca", projection="PCA", anomaly="PCADetector"),
    "ica": _in("decomposition.ica", projection="ICA"),
    "autoencoder": _in(
        "neural.autoencoder", projection="Autoencoder", anomaly="AutoencoderDetector"
    ),
    "anomaly_ensemble": _in("anomaly.ensemble", anomaly="AnomalyEnsemble"),
    "gaussian_anomaly": _in("anomaly.gaussian", anomaly="GaussianDetector"),
    "isolation_forest": _in("anomaly.isolation_forest", anomaly="IsolationForest"),
    "collaborative_filtering": _in(
        "recommend.collaborative", recommendation="CollaborativeFiltering"
    ),
    "hybrid": _in("recommend.hybrid", recommendation="Hybrid"),
    "ease": _in("recommend.ease", recommendation="EASE"),
    "sequential": _in("recommend.sequential", recommendation="Sequential"),
    "implicit_als": _in("recommend.implicit_als", recommendation="ImplicitALS"),
    "item_neighbors": _in("recommend.neighbors", recommendation="ItemNeighbors"),
    "content_based": _in("recommend.content", recommendation="ContentBased"),
    "forecast_ensemble": _in("forecast.ensemble", forecast="ForecastEnsemble"),
    "seasonal_naive": _in("forecast.naive", forecast="SeasonalNaive"),
    "exponential_smoothing": _in("forecast.smoothing", forecast="ExponentialSmoothing"),
    "theta": _in("forecast.smoothing", forecast="Theta"),
    "boosted_forecaster": _in("forecast.boosted", forecast="BoostedForecaster"),
    "hmm": _in("graphical.hmm", sequence="HiddenMarkovModel"),
    "markov_network": _in("graphical.markov_network", inference="MarkovNetwork"),
    "knowledge_graph": _in("knowledge.graph", link_prediction="KnowledgeGraph"),
    "q_learning": _in("reinforcement.q_learning", policy="QLearning"),
    "contextual_bandit": _in("reinforcement.bandit", policy="ContextualBandit"),
}

_NAME = {"type": "string", "enum": list(CATALOGUE)}
_SPEC = {
    "type": "object",
    "properties": {
        "algorithm": _NAME | {"description": "The member's algorithm."},
        "params": {"type": "object", "description": "That algorithm's parameters."},
    },
}

Member = Annotated[Any, WithJsonSchema({"anyOf": [_NAME, _SPEC]})]
"""An algorithm inside another: a name, `{"algorithm": …, "params": …}`, or an instance."""


def tasks_of(name: str) -> list[str]:
    """List the tasks that an algorithm has a class for, its default task first."""
    if name not in CATALOGUE:
        hint = suggestion(name, CATALOGUE, f"choose from {', '.join(CATALOGUE)}")
        if ours := foreign_names.ALGORITHMS.get(name.lower()):
            hint = f": use {ours!r}."
        raise ParameterError(f"There is no algorithm {name!r}{hint}")
    return list(CATALOGUE[name])


def lookup(name: str, task: str) -> type[Algorithm]:
    """Import and return the class of the algorithm `name` for `task`."""
    if task not in (tasks := tasks_of(name)):
        raise ParameterError(f"{name} is for {' or '.join(tasks)}, not for {task}.")
    module, class_name = CATALOGUE[name][task]
    found: type[Algorithm] = getattr(import_module(module), class_name)
    return found


def entries() -> list[tuple[str, str]]:
    """List every pair of an algorithm's name and one of its tasks."""
    return [(name, task) for name, classes in CATALOGUE.items() for task in classes]


def member(spec: Member, task: str, seed: int) -> Algorithm:
    """Build the unfitted algorithm that a `Member` describes."""
    match spec:
        case Algorithm():
            return spec.clone(seed=seed)
        case str():
            return lookup(spec, task).build({"seed": seed})
        case {"algorithm": str(name), **rest} if rest.keys() <= {"params"}:
            if isinstance(params := rest.get("params", {}), Mapping):
                return lookup(name, task).build({**params, "seed": seed})
    raise ParameterError(
        f'Give an algorithm as its name or as {{"algorithm": …, "params": …}}, not {spec!r:.60}.'
    )
