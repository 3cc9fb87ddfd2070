"""Default models, trained and asked through HTTP, on rows that they never saw.

Our seconds are the whole job, which measures and refits; a peer's are one fit on encoded rows.
"""

from dataclasses import replace
from functools import partial
from statistics import mean

import numpy as np

from benchmarks import data, scores, servers, tables
from benchmarks.comparison import HALF_A_POINT, against
from benchmarks.run import timed
from benchmarks.sides import Side, adapted, merged, sklearn, take_turns
from tests.servers import unique


def trained(run, table, **body):
    """Train a model, and return the server, the model's reference and the job's seconds."""
    server = run.shared(servers.installed)
    body |= {"dataset": servers.upload(run, server, table)["ref"], "name": unique()}
    seconds, job = timed(servers.succeeded, server, "/train", **body)
    return server, job["model"], {"s": seconds}


def answers(server, model, table, output="predictions", **options):
    slices = table.iter_slices(1000)
    asked = (server.predict(model, part.rows(), columns=part.columns, **options) for part in slices)
    return np.array([value for answer in asked for value in answer[output]])


def rivals(run, peers, problem, score, method="predict", seeds=1):
    """Measure the peers one at a time, and yield each one's name, figures and goal."""
    for peer in peers:
        if run.wants(peer.name):
            turns = [
                take_turns(run, [_seeded(peer, seed)], problem, score, method, 1, warm=False)[0][0]
                for seed in range(seeds)
            ]
            figures = merged(turns, mean)
            kept = figures.keys() - {"fit", "predict", "row", "MB"}
            seconds = {"s": figures["fit"]} if "fit" in figures else {}
            yield peer.name, {unit: figures[unit] for unit in kept} | seconds, peer.goal


def _seeded(peer, seed):
    return peer._replace(estimator=peer.estimator.replace("SEED", str(seed)))


def compared(work, quality, seconds, peers):
    [unit] = quality
    return against(work, unit, quality | seconds, list(peers))


def supervised(algorithm, name, peers, run, fold=0, **body):
    parts, is_classes = tables.train_test_split(run, name, fold), name in tables.CLASSES
    problem, score = tables.encoded(name, parts), scores.accuracy if is_classes else scores.r2
    server, model, seconds = trained(run, parts.train, algorithm=algorithm, target="y", **body)
    predicted = answers(server, model, parts.test.drop("y"))
    if is_classes:
        predicted = np.searchsorted(tables.classes_of(parts), predicted)
    kind = "Classifier" if is_classes else "Regressor"
    peers = [
        peer._replace(estimator=peer.estimator.replace("KIND", kind), goal=-HALF_A_POINT)
        for peer in peers
    ]
    return compared(
        "defaults", score(problem, predicted), seconds, rivals(run, peers, problem, score)
    )


def defaults(algorithm, name, peer, run):
    """Compare default models. On a small table, average over four held-out quarters."""
    folds = run.turns(tables.FOLDS if name in tables.SMALL else 1)
    lines = [supervised(algorithm, name, [peer], run, fold)[0] for fold in range(folds)]
    ours, theirs = merged([line.ours for line in lines], mean), [line.theirs for line in lines]
    work = "defaults" + f", mean of {folds} folds" * (folds > 1)
    yield replace(lines[0], work=work, ours=ours, theirs=merged(theirs, mean))


def clustering(name, clusters, run):
    parts = tables.train_test_split(run, name)
    problem, params = tables.encoded(name, parts), {"clusters": clusters}
    server, model, seconds = trained(run, parts.train.drop("y"), algorithm="kmeans", params=params)
    quality = scores.clustered(problem, answers(server, model, parts.test.drop("y")))
    peer = sklearn(f"cluster.KMeans({clusters}, random_state=0)", -HALF_A_POINT)
    peers = rivals(run, [peer], problem, scores.clustered)
    return compared(f"{clusters} clusters", quality, seconds, peers)


def detection(algorithm, name, peer, run, seeds=1, labelled=False):
    parts, seeds = tables.train_test_split(run, name), run.turns(seeds)
    problem, turns = tables.encoded(name, parts), []
    table, body = (parts.train, {"target": "y"}) if labelled else (parts.train.drop("y"), {})
    for seed in range(seeds):
        body |= {"algorithm": algorithm, "task": "anomaly", "seed": seed}
        server, model, seconds = trained(run, table, **body)
        turns.append(
            scores.roc_auc(problem, -answers(server, model, parts.test.drop("y"), "scores"))
        )
    peers = rivals(
        run, [peer._replace(goal=-0.01)], problem, scores.roc_auc, "score_samples", seeds
    )
    work = (
        ("with" if labelled else "without") + " labels" + f", mean of {seeds} seeds" * (seeds > 1)
    )
    return compared(work, merged(turns, mean), seconds, peers)


def reconstruction(run):
    train, test = (part.drop("y") for part in tables.train_test_split(run, "mnist_5k"))
    X, unseen = train.to_numpy().astype(float), test.to_numpy().astype(float)
    problem, params = data.Problem(X, np.zeros(len(X)), unseen, unseen), {"components": 32}
    server, model, seconds = trained(run, train, algorithm="autoencoder", params=params)
    rows = answers(server, model, test, "reconstructions", reconstruct=True)
    # Pixels that are blank in every training image are no inputs of the model.
    rebuilt = np.array([[row.get(pixel, 0) for pixel in test.columns] for row in rows])
    peer = adapted("scikit-learn", "models", "Reconstruction(sklearn.decomposition.PCA(32))")
    peers = rivals(run, [peer], problem, scores.rmse)
    return compared("32 codes, against PCA's", scores.rmse(problem, rebuilt), seconds, peers)


def pairs(table):
    return table.select("user_id", "item_id").to_numpy(order="c")


def ratings(name, run):
    train, test = (part.rename({"y": "rating"}) for part in tables.train_test_split(run, name))
    rated, truth = (part["rating"].cast(float).to_numpy() for part in (train, test))
    problem = data.Problem(pairs(train), rated, pairs(test), truth)
    server, model, seconds = trained(run, train, algorithm="collaborative_filtering")
    predicted = answers(server, model, test.select("user_id", "item_id"))
    peers = [
        adapted("Surprise, SVD", "surprise", "Surprise(surprise.SVD(random_state=0))"),
        adapted("Surprise, biases", "surprise", "Surprise(surprise.BaselineOnly(verbose=False))"),
    ]
    peers = rivals(run, peers, problem, scores.rmse)
    return compared("defaults", scores.rmse(problem, predicted), seconds, peers)


LOGISTIC = sklearn("linear_model.LogisticRegression(max_iter=1000)")
FOREST = sklearn("ensemble.RandomForestKIND(n_jobs=-1, random_state=0)")
LIGHTGBM = Side("LightGBM", "models", "lightgbm.LGBMKIND(verbose=-1)")
MLP = "neural_network.MLPKIND(hidden_layer_sizes=(128, 128), early_stopping=True, random_state=0)"
# scikit-learn leaves the scaling of a target to its user.
SCALED_MLP = (
    f"compose.TransformedTargetRegressor(sklearn.{MLP}, "
    "transformer=sklearn.preprocessing.StandardScaler())"
)
WORDS = "pipeline.make_pipeline(sklearn.feature_extraction.text.{}Vectorizer(), sklearn.{}())"
TEXT_LOGISTIC = WORDS.format("Tfidf", "linear_model.LogisticRegression")
GAUSSIAN = "mixture.GaussianMixture(covariance_type='diag')"

LARGER = ["adult", "letter"]
SMALLER = ["titanic", "breast_cancer_wdbc", "penguins", "mushroom"]
EVERY = [*LARGER, *SMALLER, *tables.NUMBERS]
COUNTERPARTS = [
    ("linear_regression", sklearn("linear_model.LinearRegression()"), tables.NUMBERS),
    ("logistic_regression", LOGISTIC, LARGER + SMALLER),
    ("logistic_regression", sklearn(TEXT_LOGISTIC), ["sms_spam"]),
    ("svm", sklearn("svm.SVC(cache_size=1000)"), LARGER + SMALLER),
    ("naive_bayes", sklearn("naive_bayes.GaussianNB()"), LARGER + SMALLER),
    ("naive_bayes", sklearn(WORDS.format("Count", "naive_bayes.MultinomialNB")), ["sms_spam"]),
    ("lda", sklearn("discriminant_analysis.LinearDiscriminantAnalysis()"), LARGER + SMALLER),
    ("decision_tree", sklearn("tree.DecisionTreeKIND(random_state=0)"), EVERY),
    ("random_forest", FOREST, EVERY),
    ("bagging", sklearn("ensemble.BaggingKIND(n_estimators=25, random_state=0)"), LARGER),
    ("gradient_boosting", LIGHTGBM, EVERY),
    ("mlp", sklearn(MLP), LARGER),
    ("mlp", sklearn(SCALED_MLP), ["california_housing"]),
]  # fmt: skip
DETECTORS = {
    "isolation_forest": (sklearn("ensemble.IsolationForest(random_state=SEED)"), 50),
    "gaussian_anomaly": (sklearn(GAUSSIAN), 1),
    "pca": (sklearn("decomposition.PCA(0.99)"), 1),
}

CASES = {
    **{
        f"quality.{algorithm}.{name}": partial(defaults, algorithm, name, peer)
        for algorithm, peer, names in COUNTERPARTS
        for name in names
    },
    "quality.kmeans.letter": partial(clustering, "letter", 26),
    "quality.autoencoder.mnist_5k": reconstruction,
    **{
        f"quality.{algorithm}.{name}": partial(detection, algorithm, name, peer, seeds=seeds)
        for algorithm, (peer, seeds) in DETECTORS.items()
        for name in tables.ANOMALIES
    },
    "quality.gaussian_anomaly.labelled_thyroid": partial(
        detection,
        "gaussian_anomaly",
        "anomaly_thyroid",
        adapted("scikit-learn", "models", f"NormalOnly(sklearn.{GAUSSIAN})"),
        labelled=True,
    ),
    "quality.ratings.movietweetings": partial(ratings, "movietweetings_ratings"),
    "quality.ratings.jester": partial(ratings, "jester_ratings"),
}
