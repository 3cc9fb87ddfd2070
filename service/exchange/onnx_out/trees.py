"""Converts a `TreeEnsemble`, which trees, forests and boosting all predict with."""

import numpy as np
from onnx import numpy_helper

from algorithms.trees.nodes import PACKED_NODE
from algorithms.trees.target_encoding import TargetEncoder
from algorithms.trees.tree_ensemble import TreeEnsemble
from service.exchange.onnx_out.graph import NotConvertibleError, Tensor, side_by_side


def ensemble_outputs(ensemble: TreeEnsemble, X: Tensor) -> Tensor:
    """Mirror `TreeEnsemble.outputs`. Thresholds stay doubles, so rows reach the same leaves."""
    if ensemble.blends_missing:
        raise NotConvertibleError(
            "its tree sends a missing value down both sides of a split, which ONNX trees cannot. "
            'Train with the `method` "cart"'
        )
    nodes = ensemble.nodes.view(PACKED_NODE)[:, 0]
    positions, roots = np.arange(len(nodes)), ensemble.roots.astype(int)
    trees = np.searchsorted(roots, positions, side="right") - 1
    ids, is_leaf = positions - roots[trees], np.isnan(nodes["threshold"])
    left = np.where(is_leaf, 0, nodes["child"] - roots[trees])
    thresholds = np.where(is_leaf, 0, nodes["threshold"])
    missing_goes_right = np.where(nodes["cell"] % 2, np.inf, -np.inf) > thresholds

    values, count = ensemble.values[nodes["value_row"][is_leaf]], len(ensemble.base)
    width, leaf_trees = values.shape[1], trees[is_leaf]
    targets = (leaf_trees[:, None] * width + np.arange(width)) % count
    sums = _columns(ensemble.encoder, X).apply(
        "TreeEnsembleRegressor",
        to=np.float32,
        n_targets=count,
        nodes_treeids=trees.tolist(),
        nodes_nodeids=ids.tolist(),
        nodes_modes=["LEAF" if leaf else "BRANCH_LEQ" for leaf in is_leaf.tolist()],
        nodes_featureids=np.where(is_leaf, 0, nodes["cell"] // 2).tolist(),
        nodes_values_as_tensor=numpy_helper.from_array(thresholds),
        nodes_truenodeids=left.tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, left + 1).tolist(),
        nodes_missing_value_tracks_true=(~missing_goes_right).astype(int).tolist(),
        target_treeids=leaf_trees.repeat(width).tolist(),
        target_nodeids=ids[is_leaf].repeat(width).tolist(),
        target_ids=targets.ravel().tolist(),
        target_weights_as_tensor=numpy_helper.from_array(values.ravel()),
    )
    return sums.astype(np.float64) / ensemble.divisor + ensemble.base


def _columns(encoder: TargetEncoder, X: Tensor) -> Tensor:
    """Mirror `TargetEncoder.column_values` for every column."""

    def codes(feature: int, levels: int) -> Tensor:
        column = X.columns([feature])
        return column.replace(column.is_nan(), levels).apply("Min", levels)

    parts = []
    for at, (feature, _, levels, other, other_levels) in enumerate(encoder.layout.tolist()):
        if (table := encoder.table(at)) is None:
            parts.append(X.columns([feature]))
            continue
        cells = codes(feature, levels)
        if other >= 0:
            cells += codes(other, other_levels) * (levels + 1)
        parts.append(cells.look_up(table))
    return side_by_side(parts)
