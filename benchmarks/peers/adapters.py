"""Adapters that give other interfaces `fit(X, y)` and `predict(X)`. Each imports its library."""

import numpy as np


class Floor:
    """A lower bound on time: the one product XᵀX, or one pass over memory, that a method needs."""

    def __init__(self, gram):
        self.gram = gram

    def fit(self, X, y):
        self.sums = X.T @ X if self.gram else np.ones(len(X)) @ X

    def predict(self, X):
        return X

    transform = score_samples = predict


class Reconstruction:
    def __init__(self, projector):
        self.projector, self.fit = projector, projector.fit

    def predict(self, X):
        return self.projector.inverse_transform(self.projector.transform(X))


class NormalOnly:
    """A detector fitted on the rows that are labelled normal."""

    def __init__(self, detector):
        self.detector, self.score_samples = detector, detector.score_samples

    def fit(self, X, y):
        self.detector.fit(X[y == 0])


class PyOD:
    """Detectors of PyOD, each with a row of scores, in which higher is more anomalous."""

    def __init__(self, *detectors):
        self.detectors = detectors

    def fit(self, X, y):
        for detector in self.detectors:
            detector.fit(X)

    def scores(self, X):
        return [detector.decision_function(X) for detector in self.detectors]


class Faiss:
    def __init__(self, clusters, iterations):
        import faiss

        # By default it would learn from a sample of the rows.
        self.make = lambda width: faiss.Kmeans(
            width,
            clusters,
            niter=iterations,
            min_points_per_centroid=1,
            max_points_per_centroid=10**7,
        )

    def fit(self, X, y):
        self.model = self.make(X.shape[1])
        self.model.train(X.astype(np.float32))

    def predict(self, X):
        return self.model.assign(X.astype(np.float32))[1]


class Torch:
    """Adam on the layers of our default `mlp` or, for 28 × 28 images, of our default `cnn`."""

    def __init__(self, epochs, batch_size, rate, images=False):
        import torch

        self.torch, self.images = torch, images
        self.epochs, self.batch_size, self.rate = epochs, batch_size, rate
        torch.manual_seed(0)

    def fit(self, X, y):
        torch, inputs, targets = self.torch, self._tensor(X), self.torch.from_numpy(y)
        self.network = torch.nn.Sequential(*self._layers(X.shape[1], int(y.max()) + 1))
        self.network.to(memory_format=torch.channels_last)
        optimiser = torch.optim.Adam(self.network.parameters(), self.rate, fused=True)
        for _ in range(self.epochs):
            for batch in torch.randperm(len(X)).split(self.batch_size):
                optimiser.zero_grad()
                outputs = self.network(inputs[batch])
                torch.nn.functional.cross_entropy(outputs, targets[batch]).backward()
                optimiser.step()
        self.network.eval()

    def predict(self, X):
        with self.torch.inference_mode():
            batches = self._tensor(X).split(128 if self.images else 4096)
            return np.concatenate([self.network(batch).argmax(1).numpy() for batch in batches])

    def _tensor(self, X):
        rows = self.torch.from_numpy(X).float()
        return rows.reshape(-1, 28, 28, 1).permute(0, 3, 1, 2) if self.images else rows

    def _layers(self, width, classes):
        nn = self.torch.nn
        if not self.images:
            hidden = nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()
            return [*hidden, nn.Linear(128, classes)]
        return [
            *(nn.Conv2d(1, 32, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(32), nn.ReLU()),
            *(nn.Conv2d(32, 64, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(64), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(7 * 7 * 64, 128), nn.ReLU(), nn.Dropout(0.25), nn.Linear(128, classes)),
        ]


class Implicit:
    """Rows are (user, item) pairs; the answer to a row is its user's best ten items."""

    def __init__(self, model):
        import threadpoolctl

        threadpoolctl.threadpool_limits(1, "blas")  # As its documentation asks.
        self.model = model

    def fit(self, X, y):
        from scipy import sparse

        exact = np.float32 if hasattr(self.model, "factors") else np.float64
        self.seen = sparse.csr_matrix((np.ones(len(X), exact), X.T))
        self.model.fit(self.seen, show_progress=False)

    def predict(self, X):
        return self.model.recommend(X[:, 0], self.seen[X[:, 0]], N=10)[0]


class Surprise:
    def __init__(self, model):
        import pandas
        import surprise

        self.model, self.pandas, self.surprise = model, pandas, surprise

    def fit(self, X, y):
        table = self.pandas.DataFrame({"user": X[:, 0], "item": X[:, 1], "rating": y})
        reader = self.surprise.Reader(rating_scale=(y.min(), y.max()))
        self.model.fit(self.surprise.Dataset.load_from_df(table, reader).build_full_trainset())

    def predict(self, X):
        return [self.model.predict(user, item).est for user, item in X.tolist()]


class OurRecommender:
    """Answers as `Surprise` does if it is `rated`, and otherwise as `Implicit` does."""

    def __init__(self, model, rated=False):
        from algorithms.recommend.events import Events

        self.model, self.rated, self.events = model, rated, Events.of

    def fit(self, X, y):
        self.model.fit(self.events(*X.T, y if self.rated else None))

    def predict(self, X):
        if self.rated:
            return self.model.predict(*X.T)
        best = np.full((len(X), 10), -1)
        for row, user in zip(best, X[:, 0].tolist(), strict=True):
            items = self.model.recommend(user).items
            row[: len(items)] = items
        return best


class OurHmm:
    """Baum-Welch from a given π, A and B, then Viterbi. A row is a sequence."""

    def __init__(self, rounds, initial, transitions, emissions):
        from algorithms.graphical.hmm import HiddenMarkovModel

        given = {"initial": initial, "transitions": transitions, "emissions": emissions}
        self.model = HiddenMarkovModel(iterations=rounds, tolerance=0, **given)

    def fit(self, X, y):
        self.model.fit(*self._end_to_end(X))

    def predict(self, X):
        return self.model.predict(*self._end_to_end(X)).reshape(X.shape)

    def _end_to_end(self, X):
        return X.reshape(-1), np.full(len(X), X.shape[1])


class Hmmlearn(OurHmm):
    def __init__(self, rounds, *tables):
        from hmmlearn.hmm import CategoricalHMM

        states, symbols = np.shape(tables[2])
        self.model = model = CategoricalHMM(
            states, n_features=symbols, n_iter=rounds, init_params="", implementation="scaling"
        )
        model.monitor_.tol = -np.inf
        model.startprob_, model.transmat_, model.emissionprob_ = map(np.array, tables)

    def _end_to_end(self, X):
        symbols, lengths = super()._end_to_end(X)
        return symbols[:, None], lengths
