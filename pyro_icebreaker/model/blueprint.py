"""What a fit has settled before it builds the model."""

from dataclasses import dataclass

from pyro_icebreaker.config import Config
from pyro_icebreaker.model.codec import Codec
from pyro_icebreaker.model.links import Wiring
from pyro_icebreaker.model.priors import Spreads


@dataclass(frozen=True)
class Blueprint:
    """The columns, sizes and priors of one :class:`Belgam`.

    Attributes:
        codec: The columns, with their likelihoods.
        config: The settings, with all sizes filled in.
        spreads: The priors.
        wiring: Which columns depend directly on which.
        targets: Positions of the columns to predict.
        num_groups: How many groups each group column has.
        group_size: The factors of a group's effect.
    """

    codec: Codec
    config: Config
    spreads: Spreads
    wiring: Wiring
    targets: tuple[int, ...] = ()
    num_groups: tuple[int, ...] = ()
    group_size: int = 0
