"""EDDI's approximation of a feature's information about the target (Eq. 22)."""

import numpy as np
import torch

from pyro_icebreaker.model.cells import Cells
from pyro_icebreaker.model.proposal import Proposal
from pyro_icebreaker.posterior.predictive import Predictor
from pyro_icebreaker.posterior.sampling import draw_rows

NUM_SAMPLES = 20
CHUNK_CELLS = 2**17


@torch.no_grad()
def eddi_scores(predictor: Predictor, cells: Cells, target: int) -> np.ndarray:
    """E KL(q(z | x, row) || q(z | row)) - E KL(q(z | x, y, row) || q(z | y, row)), as
    ``[row, column]``, with ``x`` and ``y`` drawn jointly from the predictive distribution."""
    predictor = predictor.resampled(NUM_SAMPLES)
    belgam = predictor.belgam
    num_columns = cells.values.shape[1]
    generator = torch.Generator().manual_seed(0)
    scores = np.zeros(cells.values.shape)
    size = max(1, CHUNK_CELLS // (NUM_SAMPLES * num_columns**2))
    for start in range(0, len(cells), size):
        rows = cells[start : start + size]
        drawn = draw_rows(predictor, rows, generator)  # [draw, row, column]
        # Variant i reveals column i, and the last variant none. The first half lacks y.
        reveal = np.tile(np.eye(num_columns + 1, num_columns, dtype=bool), (2, 1, 1))
        reveal[1, :, target] = True
        reveal = reveal[:, :, None] & ~rows.measured  # [half, variant, row, column]
        values = np.where(reveal, drawn[:, None, None], rows.values)
        censor = np.broadcast_to(rows.censor, values.shape)
        batch = belgam.codec.encode(
            Cells(values.reshape(-1, num_columns), censor.reshape(-1, num_columns))
        )
        per_draw = len(batch) // NUM_SAMPLES
        own = torch.arange(per_draw).view(2, num_columns + 1, len(rows))
        base = own[:, -1:].expand_as(own).flatten()
        for draw in range(NUM_SAMPLES):
            sites = belgam.globals.values(predictor.position[draw, None])
            variants = batch.take(slice(draw * per_draw, (draw + 1) * per_draw))
            with predictor.running():
                encoder = predictor.encoder[draw, None]
                after = Proposal(*predictor.guide.propose(belgam, sites, encoder, variants))
            root = None if after.root is None else after.root[:, base]
            before = Proposal(after.loc[:, base], after.log_scale[:, base], root)
            without_target, with_target = after.kl(before).view_as(own)[:, :-1].cpu().numpy()
            scores[start : start + size] += (without_target - with_target).T / NUM_SAMPLES
    return scores
