"""A quick factor analysis. It sizes the model and starts its chains, and gives no answer itself."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

LEAST_VARIANCE = 1e-6
NUM_SWEEPS = 25


@dataclass(frozen=True)
class Factors:
    """values ≈ ``offsets`` + ``loadings`` @ z ± ``noise``, with the strongest factor first."""

    offsets: np.ndarray  # [output]
    loadings: np.ndarray  # [output, factor]
    noise: np.ndarray  # [output]
    # Each cell as the rest of its row predicts it, [row, output]:
    expected: np.ndarray
    variance: np.ndarray


def factor_analysis(values: np.ndarray, mask: np.ndarray, slack: np.ndarray, most: int) -> Factors:
    """Variational factor analysis with gaps, which drops the factors that it does not need.

    All three arrays are ``[row, output]``; ``slack`` is a cell's known extra variance.
    """
    values = np.where(mask, values, 0.0)
    offsets, loadings, noise = _principal_components(values, mask, most)
    doubt = np.zeros((*loadings.shape, loadings.shape[1]))  # each output's Cov(loadings)
    for sweep in range(NUM_SWEEPS):
        precision = mask / (noise + slack)
        z, z_doubt = _rows_given_loadings(values - offsets, precision, loadings, doubt)
        fitted = offsets + z @ loadings.T
        leverage = precision * (
            _flat(z_doubt) @ _flat(_outer(loadings)).T + _flat(_outer(z)) @ _flat(doubt).T
        )
        free = (1 - leverage).clip(0.01)
        if sweep == NUM_SWEEPS - 1:
            break
        # MacKay's fixed point, which reaches a small noise in far fewer sweeps than EM's.
        ratio = (precision**2 * (values - fitted) ** 2).sum(0) + 1 / (noise + 0.1)
        ratio /= (precision * free).sum(0) + 1 / (noise + 0.1)
        noise = (noise * ratio.clip(0.2, 3) ** 0.7).clip(LEAST_VARIANCE, 2.0)
        offsets, loadings, doubt = _loadings_given_rows(
            values, mask / (noise + slack), z, z_doubt, loadings, doubt
        )
    expected = values - (values - fitted) / free
    return Factors(offsets, loadings, np.sqrt(noise), expected, (noise + slack) / free)


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None, :]


def _flat(matrices: np.ndarray) -> np.ndarray:
    return matrices.reshape(len(matrices), -1)


def _principal_components(
    values: np.ndarray, mask: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    offsets = values.sum(0) / mask.sum(0).clip(1)
    # Zeros in the gaps shrink a covariance by the shares of both its columns.
    centred = (values - offsets) * mask / np.sqrt((mask.sum(0) + 2) * max(mask.mean(), 1e-9))
    _, singular, directions = randomized_svd(centred, most, random_state=0)
    loadings = directions.T * singular.clip(0.15)
    return offsets, loadings, np.full(len(offsets), 0.1)


def _rows_given_loadings(
    centred: np.ndarray, precision: np.ndarray, loadings: np.ndarray, doubt: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of each row's z."""
    size = loadings.shape[1]
    joint = (precision @ _flat(_outer(loadings) + doubt)).reshape(-1, size, size)
    z_doubt = np.linalg.inv(joint + np.eye(size))
    return np.einsum("rkl,rl->rk", z_doubt, (precision * centred) @ loadings), z_doubt


def _loadings_given_rows(
    values: np.ndarray,
    precision: np.ndarray,
    z: np.ndarray,
    z_doubt: np.ndarray,
    loadings: np.ndarray,
    doubt: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size = z.shape[1]
    prior = 1 / (loadings**2 + np.einsum("dkk->dk", doubt)).mean(0)  # each factor's relevance
    with_one = np.column_stack([z, np.ones(len(z))])
    moments = _outer(with_one)
    moments[:, :size, :size] += z_doubt
    joint = (precision.T @ _flat(moments)).reshape(-1, size + 1, size + 1)
    covariance = np.linalg.inv(joint + np.diag(np.append(prior, 4.0)))
    solved = np.einsum("dkl,dl->dk", covariance, (precision * values).T @ with_one)
    loadings, doubt = solved[:, :size], covariance[:, :size, :size]
    # Standardising z and turning to principal axes changes no fit, but saves hundreds of sweeps.
    centre = z.mean(0)
    root = np.linalg.cholesky(moments[:, :size, :size].mean(0) - np.outer(centre, centre))
    strength = root.T @ (loadings.T @ loadings + doubt.sum(0)) @ root
    turn = root @ np.linalg.eigh(strength)[1][:, ::-1]
    offsets = solved[:, size] + loadings @ centre
    loadings, doubt = loadings @ turn, turn.T @ doubt @ turn
    is_needed = (loadings**2).sum(0) > 0.3 * np.einsum("dkk->k", doubt)
    is_needed[0] = True
    return offsets, loadings[:, is_needed], doubt[:, is_needed][:, :, is_needed]
