"""What a row's groups add to the locations of its cells."""

from torch import Tensor

from pyro_icebreaker.model.decoders import Layout
from pyro_icebreaker.model.priors import Spreads
from pyro_icebreaker.model.strides import affine, flip


class GroupFactors:
    """A group's effect is a few standard normal factors, which all its rows load on alike."""

    def __init__(
        self, num_groups: int, size: int, num_outputs: int, spreads: Spreads, device: str
    ) -> None:
        self.num_groups, self.size, self.spreads = num_groups, size, spreads
        self.layout = Layout([(self.size, num_outputs), (self.size, 1)])
        self.sd = (spreads.group * spreads.importance(self.size))[:, None].to(device)

    def loadings(self, weights: Tensor) -> Tensor:
        """``[chain, factor, output]``."""
        loadings, relevance = self.layout.unpack(weights)
        return loadings * self.sd * (self.spreads.group_log_relevance * relevance).exp()

    def __call__(self, weights: Tensor, effects: Tensor, groups: Tensor) -> Tensor:
        """``[chain, row, 1, output]`` for ``groups[row]``; 0 where the group is not known."""
        own = effects.view(len(effects), -1, self.size).index_select(1, groups.clamp_min(0))
        return flip(affine((own.mT * (groups >= 0)).unsqueeze(2), self.loadings(weights)))
