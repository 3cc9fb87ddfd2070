"""The Nyström approximation, for data too large for SMO: features from a few landmark rows."""

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.blockwise import in_blocks
from algorithms.svm.kernels import Kernel


def landmark_features(X: Matrix, landmarks: Matrix, kernel: Kernel) -> tuple[Floats, Floats]:
    """Return features whose inner products approximate the kernel, and their whitening matrix.

    Whitening the similarities to the landmarks makes `c` mean what it does for the exact kernel.
    """
    similarity = kernel.against(landmarks)
    values, axes = np.linalg.eigh(similarity(landmarks).astype(np.float64))
    kept = values >= 1e-7 * values[-1]
    whitening = axes[:, kept] / np.sqrt(np.maximum(values[kept], 1e-30))
    narrowed = whitening.astype(X.dtype)

    def features(rows: Matrix) -> Floats:
        return np.asarray(similarity(rows) @ narrowed, np.float32)

    return in_blocks(features, X, 512), whitening
