"""Is the model right whatever the gaps, and has it no cliffs?

patterns  200 rows of five tables, with the gaps of gap_patterns.py. The hidden cells are scored.
random    80 and 400 rows of eight tables, with 30% of the cells hidden at random.
test      An adaptive test, generated: the Brier score of the items that were not asked.
thyroid   1,500 rows with their own gaps, or with TSH known for half: the log loss on others.
key       Concrete's strength from 400 rows, as its age is known for fewer of them.
rows      The same from 60 to 200 rows, with a tenth of the features missing.
cells     A normal table with little noise, from 1,000 to 1,400 cells.
slips     150 rows of five tables, and 100 new ones that each have one number ten times too big.
bounds    Language models' scores in percent: the median error, beside rank-2 least squares.
"""

from itertools import product

import common
import gap_patterns
import numpy as np
import pandas as pd
import peers
from imputation import CONTINUOUS, TABLES
from scipy import special  # A ufunc imported by name here cannot be pickled for --earlier.
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import pyro_icebreaker as ib

TAILS = [0.05, 0.95]


def shuffled(data, table, seed):
    return common.load_table(data, table).sample(frac=1, random_state=seed, ignore_index=True)


def fit(given, target, schema, seed, data):
    return ib.fit(given, target, schema, None if data else common.quick_config(), seed)


def coverage(summary, truth):
    low, high = (summary.quantiles[q][truth.columns] for q in TAILS)
    return ((low <= truth) & (truth <= high)).sum().sum() / truth.count().sum()


def imputation_scores(whole, given, target, seed, data):
    """RMSE in standard deviations and coverage, over the gaps of rows that have any cell."""
    given = given.dropna(how="all")
    numbers = whole.select_dtypes("number").loc[:, given.count() > 0]
    truth = numbers.loc[given.index].where(given[numbers.columns].isna())

    def rmse(filled):
        return np.sqrt(np.nanmean(((filled[truth.columns] - truth) / numbers.std()) ** 2))

    with common.timed() as seconds:
        posterior = fit(given, target, common.text_levels(whole), seed, data)
    summary = posterior.summary(given, TAILS)
    others = [rmse(peers.impute(name, given, given, seed)) for name in ("shrunk_normal", "forest")]
    return {
        "RMSE": rmse(summary.filled),
        "the normal's": others[0],
        "the forest's": others[1],
        "coverage": coverage(summary, truth.loc[:, numbers.nunique() > CONTINUOUS]),
        "warned": bool(posterior.warnings),
        "seconds": seconds(),
    }


def patterns(pattern, table, seed, data):
    whole, target = shuffled(data, table, seed).head(200), common.TARGETS[table]
    given = gap_patterns.PATTERNS[pattern](whole, target, np.random.default_rng(seed))
    target = target if pattern == "as Predict buys" else None
    return imputation_scores(whole, given, target, seed, data)


def random(rows, table, seed, data):
    whole = shuffled(data, table, seed).head(rows)
    given = gap_patterns.at_random(whole, None, np.random.default_rng(seed))
    return imputation_scores(whole, given, None, seed, data)


def test(seed, data):
    whole, given = gap_patterns.adaptive_test(np.random.default_rng(seed))
    rows, columns = np.indices(whole.shape).reshape(2, -1)
    design = np.hstack([np.eye(len(whole))[rows], np.eye(whole.shape[1])[columns]])
    is_asked = given.notna().to_numpy().ravel()
    rasch = LogisticRegression(C=2.0).fit(design[is_asked], whole.to_numpy().ravel()[is_asked])

    def brier(chances):
        return np.mean(np.ravel(whole - chances)[~is_asked] ** 2)

    return {
        "Brier": brier(fit(given, None, None, seed, data).impute(given)),
        "a Rasch model's": brier(rasch.predict_proba(design)[:, 1].reshape(whole.shape)),
        "the column means'": brier(given.mean()),
    }


def thyroid(known, seed, data):
    whole, target = shuffled(data, "thyroid", seed), "hypothyroid"
    train, held_out = whole[:1500].copy(), whole[1500:3000]
    train["tsh"] = train["tsh"].where(np.random.default_rng(seed).random(1500) < known / 0.92)

    def loss(rows):
        posterior = fit(rows, target, common.text_levels(whole), seed, data)
        chances = posterior.probabilities(held_out.drop(columns=target), target)
        return log_loss(held_out[target], chances[["no", "yes"]])

    features = pd.get_dummies(pd.concat([train, held_out]).drop(columns=target))
    boosting = HistGradientBoostingClassifier(max_depth=3, learning_rate=0.07)
    boosting.fit(features[:1500], train[target])
    return {
        "log loss": loss(train),
        "from complete rows": loss(train.dropna()),
        "boosting's": log_loss(held_out[target], boosting.predict_proba(features[1500:])),
    }


def strength_errors(whole, train, seed, data):
    target, held_out = common.TARGETS["concrete"], whole.tail(len(whole) // 2)

    def rmse(rows):
        filled = fit(rows, target, None, seed, data).impute(held_out.drop(columns=target))
        return np.sqrt(np.mean((filled[target] - held_out[target]) ** 2)) / whole[target].std()

    error = rmse(train)
    complete = rmse(train.dropna()) if train.isna().any(axis=None) else error
    return {"RMSE": error, "from complete rows": complete, "over that": error / complete}


def key(known, seed, data):
    whole = shuffled(data, "concrete", seed)
    train, name = whole.head(min(400, len(whole) // 2)).copy(), whole.columns[-2]
    train[name] = train[name].where(np.random.default_rng(seed).random(len(train)) < known)
    return strength_errors(whole, train, seed, data)


def rows(count, seed, data):
    whole = shuffled(data, "concrete", seed)
    is_gap = np.random.default_rng(seed).random(whole.shape) < 0.1
    is_gap[:, -1] = False
    return strength_errors(whole, whole.mask(is_gap).head(count), seed, data)


def cells(count, seed, data):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(500, 2)) @ rng.normal(size=(2, 10)) / 2**0.5
    whole = pd.DataFrame(values + 0.02 * rng.normal(size=values.shape))
    given = whole.mask(rng.random(whole.shape) < 0.2)
    train, held_out = given[given.count(axis=1).cumsum() <= count], given.tail(200)
    summary = fit(train, None, None, seed, data).summary(held_out, TAILS)
    truth = whole.tail(200).where(held_out.isna())
    width = (summary.quantiles[0.95] - summary.quantiles[0.05]).where(truth.notna())
    return {
        "RMSE": np.sqrt(np.nanmean((summary.filled - truth) ** 2)),
        "width": np.nanmean(width),
        "coverage": coverage(summary, truth),
    }


def slips(factor, table, seed, data):
    whole, rng = shuffled(data, table, seed), np.random.default_rng(seed)
    posterior = fit(
        whole.head(min(150, len(whole) // 2)), None, common.text_levels(whole), seed, data
    )
    new, numbers = whole.tail(min(100, len(whole) // 2)), whole.select_dtypes("number")
    given = new.mask(rng.random(new.shape) < 0.3)
    truth = numbers.loc[new.index].where(given[numbers.columns].isna())
    continuous = numbers.columns[numbers.nunique() > CONTINUOUS]
    lots = given[continuous].notna() * rng.random((len(given), len(continuous)))
    given[continuous] *= np.where(lots.eq(lots.max(axis=1), axis=0), factor, 1)
    summary = posterior.summary(given, TAILS)
    errors = ((summary.filled[truth.columns] - truth) / numbers.std()).stack().dropna().abs()
    return {
        "RMSE": np.sqrt(np.mean(errors**2)),
        "median error": errors.median(),
        "errors over 5": np.mean(errors > 5),
        "coverage": coverage(summary, truth[continuous]),
    }


def bounds(seed, data):
    """Three folds within each row. The peer works on the logits of the percentages."""
    whole, rng = (
        common.load_table(data, "llm_scores").set_index("model"),
        np.random.default_rng(seed),
    )
    is_percent = ((whole.min() >= 0) & (whole.max() <= 100)).to_numpy()
    schema = {name: {"type": "real", "min": 0, "max": 100} for name in whole.columns[is_percent]}
    order = whole.where(whole.isna(), rng.random(whole.shape)).rank(axis=1)
    folds, found = (order + rng.integers(3, size=(len(whole), 1))) % 3, []
    for fold in range(3):
        given = whole.mask(folds == fold)
        summary = fit(given, None, schema, seed, data).summary(given, TAILS)
        logits = np.where(is_percent, special.logit(given.clip(0.5, 99.5) / 100), given)
        peer = 100 * special.expit(peers.low_rank(logits, 2, rng))
        is_scored = (folds == fold).to_numpy() & is_percent & (given.count() > 0).to_numpy()
        tables = whole, summary.filled, peer, *summary.quantiles.values()
        found.append([np.asarray(each)[is_scored] for each in tables])
    truth, ours, peer, low, high = np.concatenate(found, 1)
    errors = [np.median(np.abs(each - truth)) for each in (ours, peer)]
    return {
        "median error": errors[0],
        "the peer's": errors[1],
        "over that": errors[0] / errors[1],
        "coverage": np.mean((low <= truth) & (truth <= high)),
        "limits on or past a bound": np.mean((low <= 0) | (high >= 100)),
    }


PATTERN_TABLES = ["boston", "concrete", "wine_red", "pima", "heart"]
# Each part's function, and the values of its arguments. The report has a line for each value of
# the first.
PARTS = {
    "patterns": (patterns, {"pattern": list(gap_patterns.PATTERNS), "table": PATTERN_TABLES}),
    "random": (random, {"rows": [80, 400], "table": TABLES}),
    "test": (test, {}),
    "thyroid": (thyroid, {"known": [0.92, 0.5]}),
    "key": (key, {"known": [1.0, 0.97, 0.93, 0.85, 0.75, 0.65, 0.5]}),
    "rows": (rows, {"count": [60, 80, 95, 105, 140, 200]}),
    "cells": (cells, {"count": [1000, 1100, 1190, 1210, 1300, 1400]}),
    "slips": (slips, {"factor": [1, 10], "table": PATTERN_TABLES}),
    "bounds": (bounds, {}),
}
QUICK = {
    "patterns": {"pattern": ["by block", "by the outcome", "adaptive"], "table": ["boston"]},
    "key": {"known": [0.7]},
    "cells": {"count": [300]},
    "slips": {"factor": [10], "table": ["boston"]},
}


def report(part, results, settings):
    """Tables are averaged within a seed, so that standard errors are those over seeds."""
    lines = list(settings)[:1]
    by_seed = results.groupby([*lines, "version", "seed"], sort=False).mean(numeric_only=True)
    common.show(part, by_seed.groupby([*lines, "version"], sort=False).agg(common.mean_se))
    if "table" in settings:
        ours = results[results["version"] == "ours"]
        common.show(f"{part}: coverage", ours.pivot_table("coverage", lines, "table", sort=False))
    if "table" in settings and "earlier" in set(results["version"]):
        measures = [name for name in ("RMSE", "seconds") if name in results]
        logs = np.log(common.ratios(results, [*settings, "seed"], measures))
        ratios = np.exp(logs.groupby([*lines, "seed"], sort=False).mean())
        by_line = ratios.groupby(lines, sort=False).agg(common.geometric_mean_se)
        common.show(f"{part}: ours over the earlier checkout's", by_line)


def main(argv=None):
    parser = common.make_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(5)))
    common.add_versions(parser)
    args = common.parse(parser, argv)
    results = {}
    for part in QUICK if args.quick else args.parts:
        function, settings = PARTS[part][0], QUICK[part] if args.quick else PARTS[part][1]
        grid = {"seed": args.seeds[: 1 if args.quick else None], **settings}
        cases = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        results[part] = common.run_versions(function, cases, args, part, data=args.data)
        report(part, results[part], settings)
    return results


if __name__ == "__main__":
    main()
