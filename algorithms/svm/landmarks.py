"""Features for data too large for SMO: each row's similarity to some landmarks (Nyström)."""

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.parallel import chunks, spread
from algorithms.svm.kernels import Kernel


def landmark_features(X: Matrix, landmarks: Matrix, kernel: Kernel) -> tuple[Floats, Floats]:
    """Rows whose inner products approximate the kernel, and the matrix that made them.

    That matrix whitens the similarities, so that `c` means what it does for the exact kernel.
    """
    similarity = kernel.against(landmarks)
    values, axes = np.linalg.eigh(similarity(landmarks).astype(np.float64))
    kept = values >= 1e-7 * values[-1]
    whitening = axes[:, kept] / np.sqrt(np.maximum(values[kept], 1e-30))
    narrowed = whitening.astype(X.dtype)
    features = np.empty((X.shape[0], whitening.shape[1]), np.float32)

    def fill(part: slice) -> None:
        features[part] = similarity(X[part]) @ narrowed

    spread(fill, chunks(len(features), 512))
    return features, whitening
