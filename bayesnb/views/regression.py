"""Gaussian-process regression on the classes' indicators, and its exact leave-one-out."""

import numpy as np
from jaxtyping import Float
from scipy import linalg

from bayesnb.numerics.chunks import one_blas_thread
from bayesnb.views.base import LeftOut, Rows

Kernel = Float[np.ndarray, "rows rows"]
GAIN = 5.0  # from a difference of probabilities to about one of log odds


@one_blas_thread()
def inverse_root(kernel: Kernel, noise: Float[np.ndarray, " rows"]) -> Kernel:
    """The lower triangle L with L' L the inverse of the kernel plus the noise. It overwrites the kernel."""
    kernel[np.diag_indices_from(kernel)] += noise
    root = linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    return linalg.lapack.dtrtri(root, lower=True, overwrite_c=True)[0]


def regress(
    kernel: Kernel, rows: Rows, noise: float, mean: Float[np.ndarray, " classes"]
) -> tuple[Float[np.ndarray, "rows classes"], LeftOut]:
    """Each row's coefficients, and its left-out prediction. A row of weight w has 1 / w of the noise."""
    targets, root = GAIN * (rows.labels - mean), inverse_root(kernel, noise / rows.weight)
    coefficients, precision = root.T @ (root @ targets), np.einsum("ij,ij->j", root, root)
    # With the row wholly out, this is its residual and its doubt. Its twins then pull the prediction back.
    residuals, doubt = coefficients / precision[:, None], (1 / precision - noise / rows.weight).clip(0)
    return coefficients, targets - residuals * (noise / (noise + rows.twins * doubt))[:, None]


def amplitude(coefficients: np.ndarray, rows: Rows, mean: np.ndarray) -> Float[np.ndarray, " classes"]:
    """The most likely prior variance of each class's score."""
    return (coefficients * GAIN * (rows.labels - mean)).mean(0).clip(0)
