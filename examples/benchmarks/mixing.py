"""Has a default fit converged, and at what cost? R-hat and effective draws, by ArviZ.

They are those of each column's noise scale, and of one cell in each of 90 rows, given the rest
of its row. An earlier checkout keeps as many draws as ours, in a run of its usual length.

boston  30% of the cells measured.
pima    The whole table, with its target.
normal  2,000 rows by 30, of rank 5, with 30% measured.
"""

import arviz as az
import common
import numpy as np
import pandas as pd

import pyro_icebreaker as ib

TABLES = ("boston", "pima", "normal")
NUM_ROWS, NUM_DRAWS = 90, 256


def build(table, seed, data):
    rng = np.random.default_rng(seed)
    if table == "pima":
        return common.load_table(data, table), common.TARGETS[table]
    if table == "normal":
        values = rng.normal(size=(2000, 5)) @ rng.normal(size=(5, 30)) / 5**0.5
        whole = pd.DataFrame(values + 0.5 * rng.normal(size=values.shape)).add_prefix("x")
    else:
        whole = common.load_table(data, table)
    return whole.mask(rng.random(whole.shape) > 0.3), None


def run(table, seed, data):
    given, target = build(table, seed, data)
    ib.fit(given.iloc[:9, :3], config=ib.Config(num_steps=2))  # The first fit pays for imports.
    config = ib.Config(num_draws=NUM_DRAWS) if data else common.quick_config().replace(num_draws=32)
    with common.timed() as seconds:
        posterior = ib.fit(given, target, config=config, seed=seed)
    rows = given.dropna(how="all").sample(min(NUM_ROWS, len(given) // 2), random_state=seed)
    is_hidden = np.arange(len(rows))[:, None] % rows.shape[1] == np.arange(rows.shape[1])
    exported, names = posterior.to_arviz(rows.mask(is_hidden)), ("prediction", "noise_scale")

    def of_both(figures):
        return [figures["prediction"].to_numpy()[is_hidden], figures["noise_scale"].to_numpy()]

    r_hats, sizes = of_both(az.rhat(exported)), np.concatenate(of_both(az.ess(exported)))
    median, least = np.quantile(sizes, [0.5, 0.05])
    return {
        "R-hats at most 1.1": np.mean(np.concatenate(r_hats) <= 1.1),
        **{f"of {n}": np.mean(r <= 1.1) for n, r in zip(names, r_hats, strict=True)},
        "largest R-hat": np.concatenate(r_hats).max(),
        "median ESS": median,
        "5% quantile of ESS": least,
        "median ESS a second": median / seconds(),
        "5% quantile a second": least / seconds(),
        "steps": posterior.config.num_steps,
        "warned": bool(posterior.warnings),
        "seconds": seconds(),
    }


def main(argv=None):
    parser = common.make_parser(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(5)))
    common.add_versions(parser)
    args = common.parse(parser, argv)
    if args.quick:
        args.tables, args.seeds = args.tables[:1], args.seeds[:1]
    cases = [{"table": table, "seed": seed} for seed in args.seeds for table in args.tables]
    results = common.run_versions(run, cases, args, data=args.data)
    groups = results.drop(columns="seed").groupby(["table", "version"], sort=False)
    common.show(f"Mixing, over seeds {args.seeds}", groups.agg(common.mean_se))
    if args.earlier:
        measures = ["median ESS a second", "5% quantile a second", "seconds"]
        ratios = common.ratios(results, ["table", "seed"], measures)
        by_table = ratios.groupby("table").agg(common.geometric_mean_se)
        by_table.loc["all"] = np.exp(np.log(ratios).groupby("seed").mean()).apply(
            common.geometric_mean_se
        )
        common.show("Ours over the earlier checkout's", by_table)
    return results


if __name__ == "__main__":
    main()
