"""Rewrites a model of format 1 as format 2 while it loads. No other module knows of format 1.

Format 1 named each object by its Python class. This module gives each one its tag, and then
applies `_CHANGES` in order. A change that names a base class's tag applies to its subclasses too.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from algorithms.arrays import Array
from algorithms.stored import CLASSES, Record, decode, default_tag, flatten, read_only
from service.tables.numerals import EXACT_FLOATS, notation

# The classes of format 1 whose tag is not their name in snake case.
_TAGS = {
    "BooleanCoding": "boolean_encoder",
    "CategoryCoding": "category_encoder",
    "Columns": "target_encoder",
    "DateCoding": "date_encoder",
    "Grove": "tree_ensemble",
    "ImageCoding": "image_encoder",
    "Keep": "select_columns",
    "KMeans": "kmeans",
    "Levels": "category_levels",
    "Normal": "normal_distribution",
    "NumberCoding": "number_encoder",
    "Outline": "tree_structure",
    "Rotation": "pca_step",
    "Sketch": "tree_summary",
    "Standardiser": "tabular_preprocessor",
    "Terms": "polynomial_features",
    "TextCoding": "text_encoder",
}


class Change(NamedTuple):
    """A function that edits, in place, the `Record` of each object with this tag.

    The record's fields hold ordinary values and arrays, and a `Record` for each inner object.
    """

    tag: str
    apply: Callable[[Record], object]


def rename(tag: str, **new_keys: str) -> Change:
    """Give fields new keys: `rename("kmeans", old_key="new_key")`."""

    def apply(record: Record) -> None:
        record.fields = {new_keys.get(key, key): value for key, value in record.fields.items()}

    return Change(tag, apply)


def add(tag: str, **values: Any) -> Change:
    """Add fields with the values that keep an old model's answers: `add("kmeans", key=None)`."""

    def apply(record: Record) -> None:
        # An estimator that was saved before its fit has no learned fields, and must get none.
        fitted = any(key.endswith("_") for key in record.fields)
        record.fields |= {key: values[key] for key in values if fitted or not key.endswith("_")}

    return Change(tag, apply)


def drop(tag: str, *keys: str) -> Change:
    """Remove fields: `drop("kmeans", "old_key")`."""

    def apply(record: Record) -> None:
        record.fields = {key: value for key, value in record.fields.items() if key not in keys}

    return Change(tag, apply)


def _store_column_order(encoder: Record) -> None:
    """Format 1 put the columns read in one step first, then other dense ones, then text."""

    def group(coding: Record) -> int:
        if coding.tag == "number_encoder":
            return int(_has_missing_numbers(coding.fields["input"].fields["rule"].fields))
        return {"boolean_encoder": 0, "category_encoder": 0, "text_encoder": 2}.get(coding.tag, 1)

    groups = list(map(group, encoder.fields["codings"]))
    encoder.fields["order"] = sorted(range(len(groups)), key=groups.__getitem__)


def _has_missing_numbers(rule: dict[str, Any]) -> bool:
    if rule["type"] not in ("integer", "number"):
        return False
    numbers = map(notation(rule["decimal"], rule["grouped"], rule["unit"]).read, rule["missing"])
    return any(number is not None and abs(number) < EXACT_FLOATS for number in numbers)


def _add_second_features(encoder: Record) -> None:
    """In format 1, no column of a tree read a pair of features."""
    layout = encoder.fields["layout"]
    encoder.fields["layout"] = np.insert(layout, [3, 3], [-1, 0], axis=1)


_CHANGES: list[Change] = [
    # Tables.
    Change("encoder", _store_column_order),
    add("rule", local=False, utc_offset=0, last_year=2068, negative="", duration="", digits=0),
    add("number_encoder", magnitude=None),
    add("text_encoder", with_ngrams=False),
    # Tasks on one table of features.
    Change("date_encoder", lambda record: record.fields["parts"].insert(0, "days")),
    add("date_encoder", microseconds_per_unit=1),
    add("number_target", lowest=-math.inf, highest=math.inf),
    add("model", row_keys=None),
    add("target", weights=None),
    add("classification_model", priors=None),
    add("regression_model", metric="rmse", quantile=0.5, intervals=None),
    # Recommendation and other tasks.
    add("recommender", order_=None),
    add("blend", new_like_weight=0.0, personal_per_popularity=0.0),
    add("event_columns", event=None),
    # Preprocessing, anomaly detection, Bayes and decomposition.
    add("selection", columns=None, tokens=None),
    add("gaussian_detector", log_transformed_=None),
    # Trees, ensembles, linear models, support vector machines and clustering.
    rename("tree_model", grove_="ensemble_"),
    rename("tree_ensemble", columns="encoder", blends="blends_missing"),
    Change("target_encoder", _add_second_features),
    add("gradient_boosting", row_share=1.0, random_splits=False, monotone=None),
    add("gradient_boosting_classifier", shared_trees=False),
    rename("tree_structure", fan="child_count"),
    rename("tree_summary", outline="structure"),
    rename("linear_model", evidence_="precision_"),
    rename("decision_tree", sketch_="summary_"),
    add("gradient_boosting_regressor", loss="squared", quantile=None, tweedie_power=None),
    add("averaging", importances_=None),
    add("averaging_classifier", temperature=1.0, smoothing=0.0),
    # Neural networks, graphical models, recommenders and the other algorithms.
    add("recommender", rating_type="auto"),
    rename("factorisation", user_vectors_="user_factors_", item_vectors_="item_factors_"),
    rename("activity_trend", ends="log_counts", levels="biases"),
    rename("blend", unit="affinity_scale", recent="recent_counts"),
    rename("rating_scale", usual="median_amount"),
    rename("neural_network", source="input_shape"),
    rename("training_history", planned="planned_epochs", kept="kept_epoch"),
    rename("markov_network", junctions_="junction_cliques_"),
    rename("contextual_bandit", squares_="squared_rewards_"),
    rename("contextual_bandit", origin_="reward_offset_", range_="reward_range_"),
]


def upgrade(tree: Any, arrays: dict[str, Array]) -> tuple[Any, dict[str, Array]]:
    """Turn the JSON tree and arrays of format 1 into those of format 2. No array is copied."""
    records: list[Record] = []

    def collect(record: Record) -> Record:
        records.append(record)
        return record

    root = decode(_tagged(tree), arrays, collect)
    for change in _CHANGES:
        for record in records:
            if _is_a(record.tag, change.tag):
                change.apply(record)
    tree, arrays = flatten(root)
    return tree, {name: read_only(array) for name, array in arrays.items()}


def _tagged(node: Any) -> Any:
    """Replace each class name in a JSON tree by its tag."""
    match node:
        case list():
            return list(map(_tagged, node))
        case {"class": name, "state": state}:
            tag = _TAGS.get(name) or default_tag(name)
            return {"tag": tag, "version": 1, "fields": _tagged(state)}
        case dict():
            return {key: _tagged(value) for key, value in node.items()}
    return node


def _is_a(tag: str, base: str) -> bool:
    if tag in CLASSES and base in CLASSES:
        return issubclass(CLASSES[tag], CLASSES[base])
    return tag == base
