"""Do the chains agree? R-hat of all that `to_arviz` exports by default, at 500 measured cells.

The cells are bought as whole rows or scattered. `Config(effort=4)` is the longer run that a
fit's warning recommends.
"""

import time

import arviz as az
import common
import numpy as np
from sklearn.datasets import load_diabetes

import pyro_icebreaker as ib
from pyro_icebreaker.simulate.protocol import split_table

TABLES = ("diabetes", "heart", "concrete")
DESIGNS = ("rows", "scatter")


def run(table, design, effort, seed, data):
    if table == "diabetes" and data is not None:
        whole = load_diabetes(as_frame=True, scaled=False).frame
    else:
        whole = common.load_table(data, table)
    split = split_table(whole, seed, start=0, unbuyable=0)
    bought = common.buy_cells(split, design, 100 if data is None else 500, seed)
    config = (common.quick_config() if data is None else ib.Config()).replace(effort=effort)
    start = time.process_time()
    posterior = ib.fit(bought, schema=common.text_levels(whole), config=config, seed=seed)
    seconds = time.process_time() - start
    exported = posterior.to_arviz()
    r_hat, ess = az.rhat(exported), az.ess(exported)
    names = list(exported.posterior.data_vars)
    r_hats, sizes = (np.concatenate([np.ravel(of[name]) for name in names]) for of in (r_hat, ess))
    return {
        "median R-hat": np.median(r_hats),
        "90% quantile": np.quantile(r_hats, 0.9),
        **{name: np.median(r_hat[name]) for name in names},
        "median ESS": np.median(sizes),
        "warned": float(bool(posterior.warnings)),
        "CPU seconds": seconds,
    }


def main(argv=None):
    parser = common.make_parser(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=DESIGNS)
    parser.add_argument("--efforts", nargs="+", type=float, default=[1.0, 4.0])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--redo", action="store_true", help="run even what --out holds")
    args = common.parse(parser, argv)
    if args.quick:
        args.tables, args.designs, args.seeds = args.tables[:1], args.designs[:1], args.seeds[:1]
    cases = [
        {"table": table, "design": design, "effort": effort, "seed": seed}
        for effort in args.efforts
        for table in args.tables
        for design in args.designs
        for seed in args.seeds
    ]
    results = common.run_all(run, cases, args.out, args.jobs, lambda _: args.redo, data=args.data)
    groups = results.drop(columns="seed").groupby(["effort", "table", "design"])
    common.show(f"Mixing, over seeds {args.seeds}", groups.agg(common.mean_se))
    return results


if __name__ == "__main__":
    main()
