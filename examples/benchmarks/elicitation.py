"""Active Feature Elicitation on Pima by its authors' protocol, beside four baselines.

Gaps are written as 0. Blood pressure, skinfold, insulin and BMI are cheap. Five rows of each class
start complete, and 14 batches of 5 follow. Each seed tests on its own stratified tenth of the rows.
"""

import common
import pandas as pd
from sklearn.linear_model import LogisticRegression

import pyro_icebreaker as ib
from pyro_icebreaker.simulate.elicitation import METRICS, ElicitationResult

CLASSIFIERS = {"boosting": None, "logistic": LogisticRegression()}


def run(classifier, seed, data):
    table = common.load_table(data, "pima").fillna(0)
    cheap = ["diastolic_bp", "skin_thickness", "insulin", "bmi"] if data else ["level", "site"]
    return ib.replay_elicitation(
        table,
        "diabetes",
        costly=table.columns.drop([*cheap, "diabetes"]),
        rounds=14 if data else 1,
        classifier=CLASSIFIERS[classifier],
        positive=1,
        seeds=[seed],
    ).curves


def with_errors(summary):
    return pd.DataFrame(
        {
            metric: summary[metric].map("{:.3f}".format)
            + summary[f"{metric}_se"].map(" ± {:.3f}".format)
            for metric in METRICS
        }
    )


def main(argv=None):
    parser = common.make_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="how many seeds")
    args = common.parse(parser, argv)
    classifiers = ["logistic"] if args.quick else list(CLASSIFIERS)
    seeds = range(2 if args.quick else args.seeds)
    cases = [{"classifier": name, "seed": seed} for name in classifiers for seed in seeds]
    results = common.run_all(run, cases, args.out, args.jobs, data=args.data)
    for name, curves in results.groupby("classifier"):
        result = ElicitationResult(curves)
        final = curves[curves["round"] == curves["round"].max()]
        table = with_errors(result.summary())
        table["positive recruits"] = final.groupby("strategy")["positive_share"].mean()
        common.show(f"{name}, {final['rows'].max()} rows, {len(seeds)} seeds", table)
        for baseline in ("random", "balanced"):
            difference = with_errors(result.summary(against=baseline)).loc[["afe"]]
            common.show(f"{name}, minus {baseline}, paired by seed", difference)
        if args.out:
            result.plot().savefig(args.out / f"elicitation-{name}.png", dpi=150)
    return results


if __name__ == "__main__":
    main()
