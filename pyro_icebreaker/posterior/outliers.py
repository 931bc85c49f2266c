"""Values far beyond the fitted ones, which are believed as far as their rows bear them out.

Relations go on beyond the fitted range, so a slip such as 47 for 4.7 would take its row's fills
far out with it. But then the row's measured cells would have had to move too.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyro_icebreaker.errors import notice
from pyro_icebreaker.model.bends import Bent
from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.codec import Codec
from pyro_icebreaker.model.likelihoods import Likelihood
from pyro_icebreaker.model.strides import flip
from pyro_icebreaker.posterior.predictive import Predictor
from pyro_icebreaker.tables.cells import listed, shown

NOTABLE = 3.0  # The user is told of a value that lies further out, on the latent scale.
NUM_PARTICLES, BLOCK_ROWS = 8, 256  # A column in the wrong unit has all its rows far out.


def with_outliers_weighed(predictor: Predictor, cells: Cells, row_ids: pd.Index) -> Cells:
    """``cells``, with each far-out value moved towards the nearest credible one, by the share
    1 - belief of the way. Derived columns come last, and so follow their parts."""
    predictor = predictor.with_particles(NUM_PARTICLES)
    for column in np.argsort(_is_derived(predictor.codec), kind="stable"):
        likelihood, values = predictor.codec.likelihoods[column], cells.values[:, column]
        credible = likelihood.nearest_credible(values)
        rows = np.flatnonzero((np.abs(values - credible) > 0) & (cells.censor[:, column] == 0))
        if not len(rows):
            continue
        far, near = (_latents(likelihood, each[rows]) for each in (values, credible))
        blocks = np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS))
        beliefs = [_belief(predictor, cells[some], column, credible[some]) for some in blocks]
        belief = np.concatenate(beliefs)
        moves = (1 - belief) * (near - far)
        taken_as = np.full(cells.values.shape, np.nan) if cells.taken_as is None else cells.taken_as
        taken_as[rows, column] = np.where(moves != 0, likelihood.to_value(far + moves), np.nan)
        cells = replace(cells, taken_as=taken_as)
        if likelihood.column.formula is None:
            is_notable = np.abs(near - far) > NOTABLE
            _tell(likelihood.column.name, row_ids[rows[is_notable]], belief[is_notable])
    return cells


def _is_derived(codec: Codec) -> np.ndarray:
    return np.array([each.column.formula is not None for each in codec.likelihoods])


def _latents(likelihood: Likelihood, values: np.ndarray) -> np.ndarray:
    """Where the model sees exact values, also those that their type cannot produce."""
    return likelihood.to_latent(values).clip(*likelihood.evidence(values, np.zeros(len(values))))


def _belief(predictor: Predictor, cells: Cells, column: int, credible: np.ndarray) -> np.ndarray:
    """``[row]``: min(1, exp(support + firmness)).

    support = Σ_cell log p(cell | the value) / p(cell | the credible one), over the row's others.
    Unrelated cells each lower it a little, since the fit cannot be sure that they are unrelated.
    firmness = the largest t² of a gap's shift over the draws, so that they do not outvote a
    relation that the fit knows well. A derived column would only repeat the value.
    """
    codec, is_own = predictor.codec, np.arange(cells.values.shape[1]) == column
    is_other = ~is_own & ~_is_derived(codec)

    def given(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        alone = np.where(is_own, values[:, None], np.nan)
        own = Cells(alone, np.zeros_like(cells.censor), cells.groups)
        return _predicted(predictor, own, cells.without(~is_other))

    (at_value, means), (at_credible, credible_means) = map(
        given, (cells.values[:, column], credible)
    )
    shift = means - credible_means  # [draw, row, output]
    squares = shift.mean(0) ** 2 / (shift.var(0) + 1e-6)
    firmness = (squares * (is_other & ~cells.measured)[:, codec.output_columns]).max(1)
    return np.exp(np.minimum(at_value - at_credible + firmness, 0.0))


def _predicted(predictor: Predictor, given: Cells, others: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Each row's Σ_cell log p(cell | ``given``), over the ``others`` that are numbers or ordered,
    and all outputs' means as ``[draw, row, output]``."""
    codec = predictor.codec
    mean, spread = predictor.moments(given)
    batch = codec.encode(others, dense=True)
    bent = Bent.of(batch, predictor.bend)
    lower, width, log_slope = (flip(each).squeeze(2) for each in vars(bent).values())
    per_draw = predictor.noise.log_prob(lower, width, mean, spread, log_slope)
    per_cell = (per_draw.logsumexp(0) - np.log(len(predictor))) * batch.mask
    return per_cell[:, : len(codec.scalars)].sum(1).cpu().double().numpy(), mean.cpu().numpy()


def _tell(name: object, row_ids: pd.Index, belief: np.ndarray) -> None:
    followed = "the predictions there follow it beyond what the fit has seen"
    doubted = "the other cells there do not bear that out, so it counts as less extreme"
    for outcome, ids in ((followed, row_ids[belief == 1]), (doubted, row_ids[belief < 1])):
        if len(ids):
            notice(
                f"Column {shown(name)} lies far beyond its fitted values in "
                f"{'row' if len(ids) == 1 else 'rows'} {listed(ids)}, and {outcome}. Check it for "
                "a slip or another unit. If it is right, fit again with such rows."
            )
