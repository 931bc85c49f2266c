"""Do Rubin's rules over our draws give honest 95% intervals? A simulation with known truth.

The outcome is missing more often where a measured helper column is high, so that the complete
cases alone are biased. The dose is missing at random. The estimands are the outcome's mean and its
slope on the dose.
"""

import common
import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import pyro_icebreaker as ib

ROWS = 150
TRUTH = {"mean": 10.0, "slope": 1.5}


def simulate(seed):
    """The full table, and the same with about 35% of outcomes and 25% of doses removed."""
    rng = np.random.default_rng(seed)
    dose, shared, noise, other = rng.normal(size=(4, ROWS))
    full = pd.DataFrame(
        {
            "dose": dose,
            "helper": 0.5 * dose + shared,
            "other": 0.6 * dose + 0.8 * other,
            "outcome": TRUTH["mean"] + TRUTH["slope"] * dose + 1.2 * shared + 1.5 * noise,
        }
    )
    holed = full.assign(
        dose=full["dose"].mask(rng.random(ROWS) < 0.25),
        outcome=full["outcome"].mask(rng.random(ROWS) < expit(full["helper"] - 0.8)),
    )
    return full, holed


def analyse(table):
    """Each estimand's estimate, its variance and its degrees of freedom."""
    line = stats.linregress(table["dose"], table["outcome"])
    return {
        "mean": (table["outcome"].mean(), table["outcome"].sem() ** 2, len(table) - 1),
        "slope": (line.slope, line.stderr**2, len(table) - 2),
    }


def pool(analyses):
    """Rubin's rules, T = W + (1 + 1/m) B, with Barnard and Rubin's degrees of freedom."""
    estimates, variances, (freedom, *_) = np.transpose(analyses)
    count = len(estimates)
    between = (1 + 1 / count) * estimates.var(ddof=1)
    total = variances.mean() + between
    lost = between / total
    observed = (freedom + 1) / (freedom + 3) * freedom * (1 - lost)
    return estimates.mean(), total, 1 / (lost**2 / (count - 1) + 1 / observed)


def run(seed, quick=False):
    full, holed = simulate(seed)
    posterior = ib.fit(holed, config=common.quick_config() if quick else None, seed=seed)
    analyses = [analyse(draw) for draw in posterior.sample(holed, num_samples=20, seed=seed)]
    methods = {
        "ours, 20 draws": {name: pool([one[name] for one in analyses]) for name in TRUTH},
        "complete cases": analyse(holed.dropna()),
        "nothing missing": analyse(full),
    }
    lines = []
    for method, results in methods.items():
        for name, (estimate, variance, freedom) in results.items():
            reach, bias = stats.t.ppf(0.975, freedom) * variance**0.5, estimate - TRUTH[name]
            lines.append(
                {"estimand": name, "method": method, "coverage": float(abs(bias) <= reach)}
                | {"bias": bias, "width": 2 * reach}
            )
    return lines


def main(argv=None):
    parser = common.make_parser(__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    args = common.parse(parser, argv, needs_data=False)
    cases = [{"seed": seed} for seed in range(2 if args.quick else args.replicates)]
    results = common.run_all(run, cases, args.out, args.jobs, quick=args.quick)
    groups = results.groupby(["estimand", "method"])[["coverage", "bias", "width"]]
    common.show(f"95% intervals over {len(cases)} replicates", groups.agg(common.mean_se))
    return results


if __name__ == "__main__":
    main()
