"""The paper's MovieLens experiment, figure 6: the top 2,000 users by the top 1,000 movies.

Only ratings that exist can be bought. Departures, beside the sizes printed: ratings are
ordinal, so that all movies share one scale, which a few bought ratings of each could not give.
The methods named `_default` use this package's default model.
"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import paper
from ratings import load_ratings

import pyro_icebreaker as ib
from pyro_icebreaker.plots.purchases import plot_cells_per_row


def load(data: Path | None, table: str, seed: int) -> pd.DataFrame:
    return load_ratings(data, top_users=2000, top_items=1000)


EXPERIMENT = paper.Experiment(
    load,
    "movielens",
    paper_sizes=paper.Sizes(seeds=10, rounds=15, spend=2000, epochs=300),
    our_sizes=paper.Sizes(
        seeds=3,
        rounds=5,
        spend=2000,
        epochs=80,
        test_rows=60,
        pool_rows=400,
        score_rounds=(1, 3, 5),
    ),
    start=0.005,
    hidden=0.2,
    column_type=ib.Ordinal([1, 2, 3, 4, 5]),
)


def main(argv: Sequence[str] | None = None) -> None:
    args = paper.parse(__doc__, ["movielens"], paper.IMPUTATION, argv)
    result = paper.run(EXPERIMENT, args)["movielens"]
    paper.show_results("MovieLens", result)
    paper.show_claims("MovieLens", paper.imputation_claims(result))
    figures = {
        "figure6a_movielens_curves": result.plot(),
        "figure6b_movielens_cells_per_row": plot_cells_per_row(result.purchases),
    }
    paper.save(figures, args.out)


if __name__ == "__main__":
    main()
