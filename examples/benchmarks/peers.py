"""The imputers that ours is compared with. Each learns from ``train`` and fills in ``test``."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer


class Encoding:
    """A table as a matrix: text becomes indicators, and all is standardised by the bought cells."""

    def __init__(self, train: pd.DataFrame) -> None:
        self.levels = {
            name: sorted(column.dropna().unique())
            for name, column in train.items()
            if not pd.api.types.is_numeric_dtype(column)
        }
        self.slices = {}
        start = 0
        for name in train.columns[train.notna().any()]:
            width = len(self._indicated(name)) if name in self.levels else 1
            self.slices[name] = slice(start, start + width)
            start += width
        raw = self._raw(train)
        self.location = np.nanmean(raw, axis=0)
        spread = np.nanstd(raw, axis=0)
        self.scale = np.where(spread > 1e-9 * np.abs(self.location), spread, 1.0)

    def _indicated(self, name: str) -> list[str]:
        levels = self.levels[name]
        return levels[1:] if len(levels) == 2 else levels

    def _raw(self, table: pd.DataFrame) -> np.ndarray:
        blocks = []
        for name in self.slices:
            if name in self.levels:
                block = np.column_stack([table[name] == level for level in self._indicated(name)])
                blocks.append(np.where(table[[name]].isna(), np.nan, block))
            else:
                blocks.append(table[[name]].to_numpy(dtype=float))
        return np.hstack(blocks)

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        return (self._raw(table) - self.location) / self.scale

    def decode(self, matrix: np.ndarray, like: pd.DataFrame) -> pd.DataFrame:
        raw = matrix * self.scale + self.location
        columns = {}
        for name, span in self.slices.items():
            block = raw[:, span]
            if name not in self.levels:
                columns[name] = block[:, 0]
                continue
            if len(self.levels[name]) == 2:
                block = np.hstack([1 - block, block])
            columns[name] = np.array(self.levels[name])[block.argmax(axis=1)]
        return pd.DataFrame(columns, index=like.index).reindex(columns=like.columns)


class BayesianNormal:
    """A multivariate normal under a normal-inverse-Wishart prior, by Gibbs sampling.

    The prior's mean is the identity. It is the usual one, the weakest with a mean (ν = D + 2), or
    with ``shrunk`` worth as many rows as there are columns, which suits wide tables far better.
    """

    def __init__(self, seed: int, sweeps: int = 300, shrunk: bool = False) -> None:
        self.rng = np.random.default_rng(seed)
        self.sweeps = sweeps
        self.shrunk = shrunk

    def fit(self, matrix: np.ndarray) -> "BayesianNormal":
        rows, width = matrix.shape
        prior_rows = width if self.shrunk else 1
        filled = np.nan_to_num(matrix)
        self.draws = []
        for sweep in range(self.sweeps):
            centre = filled.sum(axis=0) / (rows + 1)
            scatter = filled.T @ filled - (rows + 1) * np.outer(centre, centre)
            scatter += prior_rows * np.eye(width)
            freedom = width + 1 + prior_rows + rows
            precision = stats.wishart.rvs(freedom, np.linalg.inv(scatter), random_state=self.rng)
            root = np.linalg.cholesky(precision)
            mean = centre + np.linalg.solve(root.T, self.rng.normal(size=width)) / (rows + 1) ** 0.5
            noise = self.rng.normal(size=matrix.shape) @ root.T
            filled = self._complete(matrix, mean, precision, noise)
            if sweep >= self.sweeps // 3 and sweep % 2 == 0:
                self.draws.append((mean, precision))
        return self

    def transform(self, matrix: np.ndarray) -> np.ndarray:
        return np.mean([self._complete(matrix, *draw, 0.0) for draw in self.draws], axis=0)

    @staticmethod
    def _complete(
        matrix: np.ndarray, mean: np.ndarray, precision: np.ndarray, noise: np.ndarray | float
    ) -> np.ndarray:
        """x_m = μ_m + Λ_mm⁻¹ (ε_m - Λ_mo (x_o - μ_o)): the mean if ε = 0, a draw if N(0, Λ)."""
        missing = np.isnan(matrix)  # [row, column]
        pull = missing * (noise - np.nan_to_num(matrix - mean) @ precision)
        # Each row's missing cells are moved to the front, so that all rows solve in one batch.
        order = np.argsort(~missing, axis=1, kind="stable")[:, : max(missing.sum(axis=1).max(), 1)]
        used = np.take_along_axis(missing, order, axis=1)  # [row, slot]
        block = precision[order[:, :, None], order[:, None, :]]  # [row, slot, slot]
        block = np.where(used[:, :, None] & used[:, None, :], block, np.eye(order.shape[1]))
        solved = np.linalg.solve(block, np.take_along_axis(pull, order, axis=1)[..., None])
        shift = np.zeros_like(matrix)
        np.put_along_axis(shift, order, solved[..., 0], axis=1)
        return np.where(missing, mean + shift, matrix)


IMPUTERS: dict[str, Callable] = {
    "means": lambda seed: SimpleImputer(),
    "knn": lambda seed: KNNImputer(),
    "mice": lambda seed: IterativeImputer(random_state=seed),
    "normal": BayesianNormal,
    "shrunk_normal": lambda seed: BayesianNormal(seed, shrunk=True),
    "forest": lambda seed: IterativeImputer(
        ExtraTreesRegressor(50, random_state=seed), max_iter=5, random_state=seed
    ),
}


def impute(
    method: str, train: pd.DataFrame, test: pd.DataFrame, seed: int, classify: bool = True
) -> pd.DataFrame:
    """Fill in ``test`` by one of ``IMPUTERS``; columns with no bought cell stay empty.

    A text column's indicators predict one another in training and are all missing at test time,
    which would handicap the forest. With ``classify`` it ends, as missForest does, with a
    classifier for each text column from the other columns.
    """
    train = train.dropna(how="all")
    encoding = Encoding(train)
    imputer, matrix = IMPUTERS[method](seed), encoding.encode(train)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        completed = imputer.fit_transform(matrix) if method == "forest" else imputer.fit(matrix)
        filled = imputer.transform(encoding.encode(test))
    result = encoding.decode(filled, test)
    if method == "forest" and classify:
        for name in [name for name in encoding.slices if name in encoding.levels]:
            known, own = train[name].notna().to_numpy(), encoding.slices[name]
            forest = ExtraTreesClassifier(50, random_state=seed)
            forest.fit(np.delete(completed, own, axis=1)[known], train[name][known].to_numpy(str))
            result[name] = test[name].fillna(
                pd.Series(forest.predict(np.delete(filled, own, axis=1)), index=test.index)
            )
    return result


def low_rank(matrix: np.ndarray, rank: int, rng: np.random.Generator) -> np.ndarray:
    """Alternating least squares with row and column offsets, on standardised columns. The mean
    of ten starts, each with a ridge of 0.1."""
    known, frame = ~np.isnan(matrix), pd.DataFrame(matrix)
    centre, spread = frame.mean().to_numpy(), frame.std(ddof=0).replace(0, 1).to_numpy()
    values = np.nan_to_num((matrix - centre) / spread)

    def solve(values: np.ndarray, known: np.ndarray, other: np.ndarray) -> np.ndarray:
        """One side's factors and then its offset, given the other's."""
        design = np.column_stack([other[:, :rank], np.ones(len(other))])
        gram = np.einsum("ij,jk,jl->ikl", known, design, design) + 0.1 * np.eye(rank + 1)
        return np.linalg.solve(gram, ((values - other[:, rank]) * known @ design)[..., None])[
            ..., 0
        ]

    fits = []
    for _ in range(10):
        columns = np.pad(rng.normal(0, 0.1, (matrix.shape[1], rank)), ((0, 0), (0, 1)))
        for _ in range(40):
            rows = solve(values, known, columns)
            columns = solve(values.T, known.T, rows)
        fits.append(rows[:, :rank] @ columns[:, :rank].T + rows[:, rank:] + columns[:, rank])
    return np.mean(fits, 0) * spread + centre


def in_support(values: pd.Series, column) -> np.ndarray:
    """Which values a column of this type can hold. An inferred type may be too narrow."""
    if column.has_levels:
        return values.isin(column.levels).to_numpy()
    numbers = values.to_numpy(dtype=float)
    return {
        "real": np.isfinite(numbers),
        "positive": numbers > 0,
        "nonnegative": numbers >= 0,
        "count": (numbers >= 0) & (numbers == np.round(numbers)),
    }.get(column.kind, np.zeros(len(values), dtype=bool))


def independent_log_prob(bought: pd.Series, values: pd.Series, column) -> np.ndarray:
    """The predictive log probability of ``values`` from the bought cells of their column alone."""
    if column.has_levels:
        counts = bought.value_counts().reindex(column.levels, fill_value=0) + 0.5
        return np.log(counts / counts.sum()).reindex(values).to_numpy()
    seen, new = bought.to_numpy(dtype=float), values.to_numpy(dtype=float)
    if column.kind == "real":
        return _student_t(seen).logpdf(new)
    if column.kind == "count":
        # A t on the square-root scale, where counts have about even spread, rounded to whole.
        t = _student_t(np.sqrt(seen))
        above = np.where(new > 0, t.sf(np.sqrt(np.maximum(new - 0.5, 0))), 1.0)
        return np.log(np.maximum(above - t.sf(np.sqrt(new + 0.5)), 1e-300))
    zero_share = (np.sum(seen == 0) + 0.5) / (len(seen) + 1) if column.kind == "nonnegative" else 0
    amounts = np.where(new > 0, new, 1.0)
    log_prob = np.log1p(-zero_share) + _amount_log_density(seen[seen > 0], amounts)
    return np.where(new > 0, log_prob, np.log(zero_share) if zero_share else -np.inf)


def _amount_log_density(seen: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A t for the amounts or for their logarithms, whichever fits the bought cells better."""

    def plain(x: np.ndarray) -> np.ndarray:
        t = _student_t(seen)
        return t.logpdf(x) - t.logsf(0)

    def logged(x: np.ndarray) -> np.ndarray:
        return _student_t(np.log(seen)).logpdf(np.log(x)) - np.log(x)

    return max(plain, logged, key=lambda density: density(seen).sum())(new)


def _student_t(seen: np.ndarray):
    """The predictive of a normal sample under the reference prior, t(n - 1, mean, s √(1 + 1/n)).

    Equal values leave it undefined; a Cauchy as wide as half their size stands in. At most 10
    degrees of freedom keep one wild test value from deciding the comparison.
    """
    if np.ptp(seen) == 0:
        return stats.t(1, seen[0], abs(seen[0]) / 2 or 1.0)
    count = len(seen)
    return stats.t(min(count - 1, 10), seen.mean(), seen.std(ddof=1) * np.sqrt(1 + 1 / count))
