"""Plain versions of the standard recommenders, written apart from ours.

Each takes a sparse 0/1 matrix of users by items, and yields a matrix of scores for `users` at
each setting of its grid.
"""

import numpy as np
from scipy import linalg, sparse


def ease(seen, users):
    """Exact EASE, on the items that more than one user has had."""
    common = np.flatnonzero(seen.sum(axis=0) > 1)
    gram = (seen[:, common].T @ seen[:, common]).toarray()
    for l2 in (10, 50, 200, 500, 2000):
        inverse = linalg.inv(gram + l2 * np.eye(len(gram), dtype=np.float32), assume_a="pos")
        weights = inverse / -inverse.diagonal()
        np.fill_diagonal(weights, 0)
        scores = np.zeros((len(users), seen.shape[1]), np.float32)
        scores[:, common] = seen[users][:, common] @ weights
        yield scores


def item_neighbors(seen, users):
    """Sums of shrunk cosines, over all items and over each item's 100 nearest."""
    shared, norms = (seen.T @ seen).tocoo(), np.sqrt(seen.sum(axis=0))
    others = shared.row != shared.col
    rows, columns, counts = shared.row[others], shared.col[others], shared.data[others]
    for shrinkage in (0, 20, 200):
        cosines = counts / (norms[rows] * norms[columns] + shrinkage)
        order = np.lexsort((-cosines, rows))
        ranks = np.arange(len(order)) - np.searchsorted(rows[order], rows[order])
        for kept in (order, order[ranks < 100]):
            weights = sparse.csr_array((cosines[kept], (rows[kept], columns[kept])), shared.shape)
            yield (seen[users] @ weights).toarray()


def popularity(items, days, shape):
    """Counts of events, which halve with age if the events have `days`."""
    decays = [] if days is None else [0.5 ** ((days.max() - days) / half) for half in (3, 10, 30)]
    for weights in (None, *decays):
        yield np.tile(np.bincount(items, weights, shape[1]).astype(np.float32), (shape[0], 1))


def sequential_counts(sequences, sessions, item_count):
    """Counts of what follows within five steps, by 1/distance. The last items count most."""
    follows = np.zeros((item_count, item_count), np.float32)
    for items in sequences:
        for distance in range(1, 6):
            follows[items[:-distance], items[distance:]] += 1 / distance
    shares = follows / np.maximum(follows.sum(axis=1, keepdims=True), 1)
    for table in (follows, shares):
        for decay in (0.3, 0.5, 0.8):
            yield np.array([decay ** np.arange(len(one)) @ table[one[::-1]] for one in sessions])
