"""Several tables' models as one, so that one batch of chains fits them all.

A step on a small table costs mostly Pyro's and torch's own overhead, which a stack pays once.
Each chain gets its own table's constants and cells, padded to the largest. A padded row counts for
nothing and a padded weight multiplies 0, so each table keeps its own posterior.

A class names what differs between tables in ``PER_TABLE``, by how it is joined: padded with a
``"constant"`` 0, padded with the ``"edge"`` of its last axis, or as the ``"most"`` of a number.
"""

import copy
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pyro_icebreaker.model.batch import Batch, Sources
from pyro_icebreaker.model.belgam import Belgam
from pyro_icebreaker.model.guide import Guide
from pyro_icebreaker.model.guides import PooledFactors, SetNetwork
from pyro_icebreaker.model.strides import rows_last

Part = TypeVar("Part")

_PADDING = {"level": -1, "gaps": -1}  # In all other tensors of a batch it is 0.


def stacking_key(belgam: Belgam, guide: Guide, data: Batch) -> tuple[Any, ...] | None:
    """What the tables of a stack have in common, or ``None`` for one that must stand alone."""
    codec = belgam.codec
    is_built_in = type(belgam) is Belgam and type(guide) in (PooledFactors, SetNetwork)
    is_built_in &= belgam.config.decoder is None  # A module may hold more than its weights.
    if not is_built_in or len(codec.own_outputs) or belgam.groupings or data.index is not None:
        return None
    return (
        belgam.config.replace(batch_size=None),
        belgam.blueprint.targets,
        codec.output_columns.tolist(),
        len(codec.scalars),
        [each.column.has_levels for each in codec.likelihoods],
        list(belgam.globals.sizes),
    )


class Stack:
    """The ``kept`` ones of some tables' models and data. Its weights have room for any of them.

    Attributes:
        belgam, data: One model and one batch, with the chains of one table after another's.
    """

    def __init__(
        self, belgams: Sequence[Belgam], data: Sequence[Batch], kept: Sequence[int]
    ) -> None:
        self._belgams, self._kept, self._num_chains = belgams, kept, belgams[0].config.num_chains
        self.belgam, self.data = belgams[0], data[0]
        if len(belgams) > 1:
            self.belgam = self._joined_model()
            self.data = self._joined_data(data)

    def position(self, positions: Sequence[Tensor]) -> Tensor:
        """The kept tables' own ``[chain, coordinate]`` as the stack's."""
        wide = positions[0].new_zeros(len(positions), self._num_chains, self.belgam.globals.size)
        for padded, places, position in zip(wide, self.places, positions, strict=True):
            padded[:, places] = position
        return wide.flatten(0, 1)

    def per_chain(self, per_table: Sequence[Tensor]) -> Tensor:
        """Each kept table's ``[row]`` as the data take it: padded to ``[chain, row]``, unless
        there is only one table."""
        if len(self._belgams) == 1:
            return per_table[0]
        return pad_sequence(list(per_table), batch_first=True).repeat_interleave(
            self._num_chains, 0
        )

    @cached_property
    def places(self) -> list[Tensor]:
        """For each kept table, where its own coordinates lie among the stack's."""
        return [self._places(self._belgams[at]) for at in self._kept]

    def _places(self, own: Belgam) -> Tensor:
        counted = torch.arange(self.belgam.globals.size, device=own.config.device)
        places = []
        for name, site in self.belgam.globals.split(counted[None]).items():
            tensors, shapes = self.belgam.layout(name).unpack(site), own.layout(name).shapes
            for (tensor,), shape in zip(tensors, shapes, strict=True):
                places.append(tensor[tuple(map(slice, shape))].flatten())
        return torch.cat(places)

    def _joined_model(self) -> Belgam:
        belgams, belgam = self._belgams, _copied(self._belgams[0])
        belgam.config = belgam.config.replace(num_chains=len(self._kept) * self._num_chains)
        belgam.codec = self._joined_part([each.codec for each in belgams])
        belgam.codec.bends = self._joined_part([each.codec.bends for each in belgams])
        belgam.inputs = self._joined_part([each.inputs for each in belgams])
        belgam.links = self._joined_part([each.links for each in belgams])
        belgam.inputs.codec = belgam.codec
        belgam.observe = type(belgam.observe)(belgam.codec, belgam.noise)
        return belgam

    def _joined_part(self, parts: list[Part]) -> Part:
        joined: Any = _copied(parts[0])
        for how, names in joined.PER_TABLE.items():
            for name in names:
                values = [getattr(part, name) for part in parts]
                setattr(joined, name, max(values) if how == "most" else self._joined(values, how))
        return joined

    def _joined_data(self, data: Sequence[Batch]) -> Batch:
        num_segments = self.belgam.codec.bends.num_segments
        counts = [belgam.codec.bends.num_segments for belgam in self._belgams]

        def tensors(parts: Sequence[Any]) -> dict[str, Any]:
            joined = {}
            for name in (field.name for field in fields(parts[0])):
                values = [getattr(part, name) for part in parts]
                if isinstance(values[0], Tensor) and values[0].dim() == 2:
                    if name.endswith("segment"):  # These count through all outputs.
                        pairs = zip(values, counts, strict=True)
                        values = [at // count * num_segments + at % count for at, count in pairs]
                    joined[name] = rows_last(self._joined(values, padding=_PADDING.get(name, 0)))
            return joined

        sources = data[0].sources and Sources(**tensors([each.sources for each in data]))
        return replace(max(data, key=len), **tensors(data), sources=sources)

    def _joined(self, tensors: list[Tensor], how: str = "constant", padding: int = 0) -> Tensor:
        """``[chain, ...]``, each axis as long as its longest."""
        shape, padded = np.max([each.shape for each in tensors], 0), []
        for at in self._kept:
            array = tensors[at].cpu().numpy()
            if how == "edge":
                array = array[..., np.arange(shape[-1]).clip(max=array.shape[-1] - 1)]
            widths = [(0, more) for more in shape - array.shape]
            padded.append(np.pad(array, widths, constant_values=padding))
        return torch.as_tensor(np.repeat(padded, self._num_chains, 0), device=tensors[0].device)


def _copied(part: Part) -> Part:
    """A shallow copy, without what it had worked out from its own sizes."""
    copied = copy.copy(part)
    for name, attribute in vars(type(part)).items():
        if isinstance(attribute, cached_property):
            vars(copied).pop(name, None)
    return copied
