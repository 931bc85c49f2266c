"""Adding features to a regression while they matter."""

import numpy as np

from pyro_icebreaker.effects.regressions.base import NoFiniteEstimate, Regression
from pyro_icebreaker.effects.rows import Rows

_ENTRY = 4.0  # a feature joins if its score test is about significant at 5%


def forward_selection(
    family: type[Regression],
    rows: Rows,
    features: np.ndarray,
    most: int,
    weights: np.ndarray | None = None,
) -> tuple[list[int], Regression]:
    """Which of `features` [row, feature] join the regression on `rows`, and the fit with them."""
    chosen: list[int] = []
    model = family.fit(rows, weights)
    while len(chosen) < min(most, features.shape[1]):
        statistics = score_tests(model, features)
        if statistics.max() < _ENTRY:
            break
        more = [*chosen, int(statistics.argmax())]
        try:
            chosen, model = more, family.fit(rows.beside(features[:, more]), weights)
        except NoFiniteEstimate:
            break
    return chosen, model


def score_tests(model: Regression, features: np.ndarray) -> np.ndarray:
    """The chi-square of adding each feature. For a Cox model it is Poisson's approximation."""
    rows, curvatures = model.rows, model.weights * model.curvatures(model.rows)
    x, root = np.column_stack([rows.x, np.ones(len(rows.y))]), np.sqrt(curvatures)[:, None]
    new_part = features - x @ np.linalg.lstsq(x * root, features * root)[0]
    information = curvatures @ new_part**2
    score = (model.weights * model.residuals(rows)) @ new_part / model.noise
    is_new = information > 1e-6 * (curvatures @ features**2)
    return np.where(is_new, score**2 / np.maximum(information, 1e-300), 0.0)
