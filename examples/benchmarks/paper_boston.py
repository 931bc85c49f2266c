"""The paper's own model and settings on Boston: imputation after 500 cells, 5 seeds.

Every column is declared real. The authors' program reaches nll 1.32 and RMSE 0.77 with the
paper's rule, and 1.43 and 0.91 with scatter. Strategies that need no model fit only at the end.
"""

from collections.abc import Sequence

import common
import pandas as pd
import paper

from pyro_icebreaker.simulate.comparison import final

METHODS = ["icebreaker", "scatter", "rows", "partial_vae"]
SIZES = paper.Sizes(seeds=5, rounds=10, spend=50, epochs=1500, score_rounds=(10,))
EXPERIMENT = paper.Experiment(paper.load_uci, "uci", paper_sizes=SIZES, our_sizes=SIZES)


def main(argv: Sequence[str] | None = None) -> None:
    args = paper.parse(__doc__, ["boston"], METHODS, argv)
    result = paper.run(EXPERIMENT, args)["boston"]
    paper.show_results("boston", result)
    differences = {
        method: {
            metric: common.mean_se(
                final(result.curves, method, metric) - final(result.curves, "icebreaker", metric)
            )
            for metric in ("nll", "rmse")
        }
        for method in args.methods
        if method != "icebreaker"
    }
    common.show(
        "Paired differences from icebreaker", pd.DataFrame(differences).T.rename_axis("method")
    )


if __name__ == "__main__":
    main()
