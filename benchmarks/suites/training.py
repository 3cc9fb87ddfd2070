"""Fitting and predicting in Python: each algorithm beside its peers, on all cores.

Memory is the most that a fit adds to its process. A peer's goal is for the fit; prediction must
be no slower than the fastest peer's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from benchmarks import data, scores
from benchmarks.comparison import against
from benchmarks.sides import Side, adapted, merged, ours, sklearn, take_turns

FLOOR = "floor"
GRAM = adapted(f"{FLOOR}: XᵀX", "fitserve", "Floor(gram=True)", 1 / 1.3)
ONE_PASS = adapted(f"{FLOOR}: one pass", "fitserve", "Floor(gram=False)", 1 / 1.3)
_ADAPTERS, _TREES = "benchmarks.peers.adapters", "benchmarks.peers.trees"


@dataclass
class Work:
    problem: Callable
    rows: int
    columns: int
    estimator: str
    peers: list[Side]
    score: Callable = scores.accuracy
    method: str = "predict"
    predict_goal: float = 1
    turns: int = 5

    def __call__(self, run):
        rows = run.rows(self.rows)
        problem = self.problem(rows, self.columns)
        estimator = self.estimator
        estimator = estimator if estimator.startswith("benchmarks") else f"algorithms.{estimator}"
        peers = [peer for peer in self.peers if run.wants(peer.name) and not _is_floor(peer)]
        floors = [peer for peer in self.peers if _is_floor(peer)]
        sides = [ours(estimator), *peers]
        turns = take_turns(run, sides, problem, self.score, self.method, self.turns)
        mine, *theirs = map(merged, turns)

        def compare(work, step, unit, goal=None, guards=()):
            rivals = [
                (peer.name, _shown(figures, step), goal or peer.goal)
                for peer, figures in zip(peers, theirs, strict=True)
            ]
            return against(work, unit, _shown(mine, step), rivals, guards)

        shape = f"{rows:,} × {self.columns:,}"
        fits = compare(f"fit {shape}", "fit", "s", guards=tuple(_shown(mine, "fit"))[1:])
        for floor in floors:
            [turns] = take_turns(run, [floor], problem, lambda *_: {}, self.method)
            rival = floor.name, _shown(merged(turns), "fit"), floor.goal
            fits = _either(fits, *against(f"fit {shape}", "s", _shown(mine, "fit"), [rival]))
        yield from fits
        if "error" not in mine:
            many = compare(f"predict {len(problem.test):,}", "predict", "ms", self.predict_goal)
            for lines in (many, compare("predict 1", "row", "ms", 1)):
                yield min(lines, key=lambda line: line.advantage() or math.inf)


def _is_floor(peer):
    return peer.name.startswith(FLOOR)


def _shown(figures, step):
    if "error" in figures:
        return figures
    if step != "fit":
        return {"ms": 1000 * figures[step]}
    others = figures.keys() - {"fit", "predict", "row"}
    return {"s": figures["fit"]} | {unit: figures[unit] for unit in sorted(others)}


def _either(fits, floor):
    """Relax the goals to matching the peers, if the fit is already near its lower bound."""
    if floor.reaches_goal:
        for fit in fits:
            fit.goal = fit.goal and 1
    else:
        floor.goal = None
    return [*fits, floor]


def intel(estimator, goal):
    return Side("Intel's extension", "models", f"sklearnex.{estimator}", goal)


def both(estimator, sklearn_goal, intel_goal):
    return [sklearn(estimator, sklearn_goal), intel(estimator, intel_goal)]


def boosting(problem, kind, score, own="", lightgbm="", xgboost="", rounds=200):
    """Compare with LightGBM and XGBoost, each side with these further arguments.

    An `xgboost` of None leaves that peer out, where it lacks the loss or is far the slower.
    """
    leafwise = "grow_policy='lossguide', max_leaves=31, max_depth=0, learning_rate=0.1"
    estimator = f"ensembles.boosting.GradientBoosting{kind}(iterations={rounds}, {own})"
    peer = f"lightgbm.LGBM{kind}(n_estimators={rounds}, verbose=-1, {lightgbm})"
    if problem is data.categories:
        estimator = f"{_TREES}.WithCategories(algorithms.{estimator}, {data.LEVELS})"
        peer = f"{_TREES}.WithCategories({peer}, {data.LEVELS})"
    peers = [Side("LightGBM", "models", peer, 2)]
    if xgboost is not None:
        peer = f"xgboost.XGB{kind}(n_estimators={rounds}, {leafwise}, {xgboost})"
        peers.append(Side("XGBoost", "models", peer, 2))
    return Work(problem, 100_000, 30, estimator, peers, score, turns=2)


def boosting_loss(problem, loss, lightgbm, xgboost=None, score=scores.r2):
    own = f"loss={loss!r}" + ", quantile=0.9" * (loss == "quantile")  # It is LightGBM's default.
    objectives = f"objective={lightgbm!r}", xgboost and f"objective={xgboost!r}"
    return boosting(problem, "Regressor", score, own, *objectives, rounds=100)


def explanation(problem, kind, rows, run):
    """Explain one row of a default forest, beside shap on scikit-learn's default forest."""
    problem = problem(run.rows(rows), 20)
    forests = f"algorithms.ensembles.forest.RandomForest{kind}()", f"RandomForest{kind}(n_jobs=-1)"
    sides = [ours(f"{_TREES}.Explainer({forests[0]})")]
    if run.wants("shap"):
        sides.append(Side("shap", "shap", f"{_TREES}.Explainer(sklearn.ensemble.{forests[1]})"))
    one_row = problem._replace(test=problem.test[:1])
    turns = take_turns(run, sides, one_row, lambda *_: {}, turns=1, warm=False)
    mine, *theirs = (_shown(merged(side), "row") for side in turns)
    work = f"explain 1 row, 100 full trees from {len(problem.X):,} × 20"
    return against(work, "ms", mine, [("shap", figures, 2) for figures in theirs])


def recommender(model, rated=False):
    return f"{_ADAPTERS}.OurRecommender(algorithms.recommend.{model}, {rated})"


def implicit(model, goal):
    return adapted("implicit", "models", f"Implicit(implicit.{model})", goal)


FOREST = "ensembles.forest.RandomForestClassifier()"
FORESTS = both("ensemble.RandomForestClassifier(n_jobs=-1)", 15, 2)
LOGISTIC = "linear.logistic.LogisticRegression()"
LOGISTICS = both("linear_model.LogisticRegression(max_iter=1000)", 2, 2)
NEWTON = sklearn("linear_model.LogisticRegression(solver='newton-cholesky')", 2)
NEWTON = NEWTON._replace(name="scikit-learn, Newton")
CHAIN = ", ".join(str(table.tolist()) for table in data.chain(blur=0.5))
DETECTS = {"score": scores.roc_auc, "method": "score_samples"}

# fmt: off
WORKS = {
    "random_forest.classes": Work(data.classes, 100_000, 30, FOREST, FORESTS),
    "random_forest.wide": Work(data.classes, 5000, 1000, FOREST, FORESTS),
    "random_forest.gaps": Work(data.gaps, 30_000, 30, FOREST, FORESTS[:1]),
    "random_forest.numbers": Work(
        data.numbers, 20_000, 20, "ensembles.forest.RandomForestRegressor(column_share=1 / 3)",
        both("ensemble.RandomForestRegressor(max_features=1 / 3, n_jobs=-1)", 15, 2), scores.r2),
    "decision_tree.unpruned": Work(
        data.classes, 100_000, 30, "trees.decision_tree.DecisionTreeClassifier(pruning='none')",
        [sklearn("tree.DecisionTreeClassifier()", 15)]),
    "decision_tree.default": Work(
        data.classes, 100_000, 30, "trees.decision_tree.DecisionTreeClassifier()",
        [sklearn("tree.DecisionTreeClassifier()")]),
    "gradient_boosting.classes": boosting(data.classes, "Classifier", scores.accuracy),
    "gradient_boosting.gaps": boosting(data.gaps, "Classifier", scores.accuracy),
    "gradient_boosting.many_classes": boosting(
        data.blobs, "Classifier", scores.accuracy, rounds=30),
    "gradient_boosting.numbers": boosting(data.numbers, "Regressor", scores.r2),
    "gradient_boosting.categories": boosting(data.categories, "Regressor", scores.r2, xgboost=None),
    "gradient_boosting.absolute": boosting_loss(data.numbers, "absolute", "l1"),
    "gradient_boosting.huber": boosting_loss(
        data.numbers, "huber", "huber", "reg:pseudohubererror"),
    "gradient_boosting.quantile": boosting_loss(
        data.numbers, "quantile", "quantile", score=scores.pinball),
    "gradient_boosting.poisson": boosting_loss(data.counts, "poisson", "poisson", "count:poisson"),
    "gradient_boosting.gamma": boosting_loss(data.amounts, "gamma", "gamma", "reg:gamma"),
    "gradient_boosting.tweedie": boosting_loss(data.counts, "tweedie", "tweedie", "reg:tweedie"),
    "gradient_boosting.percentage": boosting_loss(
        data.amounts, "percentage", "mape", score=scores.percentage),
    "bagging": Work(
        data.classes, 10_000, 20, "ensembles.bagging.BaggingClassifier()",
        [sklearn("ensemble.BaggingClassifier(n_estimators=25, n_jobs=-1)")]),
    "averaging": Work(
        data.classes, 10_000, 20,
        "ensembles.averaging.AveragingClassifier(members=['logistic_regression', 'random_forest'])",
        [sklearn("ensemble.VotingClassifier([('a', sklearn.linear_model.LogisticRegression()), "
                 "('b', sklearn.ensemble.RandomForestClassifier(n_jobs=-1))], voting='soft')")]),
    "multilabel": Work(
        data.labels, 100_000, 30, "ensembles.multilabel.MultiLabel()",
        [sklearn("multioutput.MultiOutputClassifier(sklearn.linear_model.LogisticRegression())")]),
    "logistic_regression.tall": Work(data.classes, 500_000, 50, LOGISTIC, [*LOGISTICS, NEWTON]),
    "logistic_regression.wide": Work(data.classes, 10_000, 1000, LOGISTIC, LOGISTICS),
    "logistic_regression.softmax": Work(data.blobs, 100_000, 50, LOGISTIC, LOGISTICS),
    "linear_regression": Work(
        data.numbers, 500_000, 50, "linear.regression.LinearRegression(l2=1)",
        [sklearn("linear_model.Ridge()", 2), intel("linear_model.Ridge()", None), GRAM], scores.r2),
    "svm.gaussian": Work(
        data.classes, 20_000, 20,
        "svm.classifier.SupportVectorMachine(kernel='gaussian', gamma=0.05)",
        both("svm.SVC(gamma=0.05, cache_size=1000)", 2, 1)),
    "svm.linear": Work(
        data.classes, 100_000, 30, "svm.classifier.SupportVectorMachine(kernel='linear')",
        [sklearn("svm.LinearSVC()")]),
    "naive_bayes": Work(
        data.classes, 500_000, 50, "bayes.naive.NaiveBayes()",
        [sklearn("naive_bayes.GaussianNB()", 2), ONE_PASS]),
    "lda": Work(
        data.classes, 500_000, 50, "bayes.discriminant.LDAClassifier()",
        [sklearn("discriminant_analysis.LinearDiscriminantAnalysis(solver='lsqr')", 2), GRAM]),
    "self_training": Work(
        data.few_labels, 100_000, 30, "semisupervised.self_training.SelfTraining()",
        [sklearn("semi_supervised.SelfTrainingClassifier("
                 "sklearn.linear_model.LogisticRegression(), threshold=0.8)")]),
    "label_spreading": Work(
        data.few_labels, 10_000, 10, "semisupervised.label_spreading.LabelSpreading()",
        [sklearn("semi_supervised.LabelSpreading(kernel='knn', n_jobs=-1)")]),
    "kmeans": Work(
        data.clusters, 300_000, 32,
        "cluster.kmeans.KMeans(clusters=50, start='random', restarts=1, iterations=50, "
        "tolerance=0)",
        [*both("cluster.KMeans(50, init='random', n_init=1, max_iter=50, tol=0, random_state=0)",
               2, 2),
         adapted("faiss", "models", "Faiss(50, 50)", 2)], scores.clustered),
    "pca": Work(
        data.classes, 500_000, 50, "decomposition.pca.PCA(components=5)",
        [sklearn("decomposition.PCA(5)", 2), intel("decomposition.PCA(5)", None), GRAM],
        scores.projected, "transform"),
    "ica": Work(
        data.mixtures, 100_000, 10, "decomposition.ica.ICA(components=10)",
        [sklearn("decomposition.FastICA(10, whiten_solver='eigh', tol=1e-5)")],
        scores.unmixed, "transform"),
    "gaussian_anomaly": Work(
        data.outliers, 500_000, 50, "anomaly.gaussian.GaussianDetector()",
        [sklearn("mixture.GaussianMixture(covariance_type='diag', max_iter=1, "
                 "init_params='random_from_data')", 2), ONE_PASS], **DETECTS),
    "isolation_forest": Work(
        data.outliers, 100_000, 30, "anomaly.isolation_forest.IsolationForest()",
        [sklearn("ensemble.IsolationForest(random_state=0)", 2)], **DETECTS),
    "mlp": Work(
        data.classes, 100_000, 30,
        "neural.mlp.MLPClassifier(iterations=3, patience=None, batch_size=256, "
        "learning_rate=0.003)",
        [sklearn("neural_network.MLPClassifier((128, 128), max_iter=3, batch_size=256, "
                 "learning_rate_init=0.003)", 2),
         adapted("PyTorch", "torch", "Torch(3, 256, 0.003)", 2)]),
    "rbf_network": Work(
        data.classes, 50_000, 20, "neural.rbf.RBFNetworkClassifier(clusters=200)",
        [sklearn("pipeline.make_pipeline(sklearn.kernel_approximation.Nystroem(n_components=200), "
                 "sklearn.linear_model.RidgeClassifier())", None)]),
    "cnn": Work(
        data.images, 5000, 784,
        "neural.cnn.ConvolutionalNetwork(iterations=1, batch_size=64, learning_rate=0.003, "
        "schedule='constant')",
        [adapted("PyTorch", "torch", "Torch(1, 64, 0.003, images=True)", 1 / 1.5)],
        predict_goal=1 / 1.5),
    "implicit_als": Work(
        data.clicks, 1_000_000, 10_000, recommender("implicit_als.ImplicitALS(l2=100)"),
        [implicit("als.AlternatingLeastSquares(64, 100, alpha=11, iterations=15)", 2)],
        scores.ndcg),
    "item_neighbors": Work(
        data.clicks, 1_000_000, 10_000, recommender("neighbors.ItemNeighbors()"),
        [implicit("nearest_neighbours.CosineRecommender(K=100)", 1)], scores.ndcg),
    "collaborative_filtering": Work(
        data.events, 300_000, 2000, recommender("collaborative.CollaborativeFiltering()", True),
        [adapted("Surprise", "surprise", "Surprise(surprise.SVD(n_factors=14))")], scores.rmse),
    "hmm": Work(
        data.sequences, 200_000, data.STEPS, f"{_ADAPTERS}.OurHmm(10, {CHAIN})",
        [adapted("hmmlearn", "models", f"Hmmlearn(10, {CHAIN})", 4)], predict_goal=4),
}
# fmt: on
CASES = {
    **{f"train.{name}": work for name, work in WORKS.items()},
    "train.explain.classes": partial(explanation, data.classes, "Classifier", 20_000),
    "train.explain.numbers": partial(explanation, data.numbers, "Regressor", 5000),
    "long.boosting": replace(
        boosting(data.classes, "Classifier", scores.accuracy, rounds=30),
        rows=10_000_000,
        columns=16,
    ),
}
