"""A fitted part that stores itself: its tensors go into a bundle under its name, and come back from there."""

import inspect
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn


class Stored(nn.Module):
    """Each attribute that a subclass annotates is one of its tensors, or one of its own parts."""

    def __init__(self, **fields: Any) -> None:
        super().__init__()
        for field, kind in inspect.get_annotations(type(self)).items():
            if kind is Tensor:
                tensor = torch.as_tensor(fields[field])
                self.register_buffer(
                    field, (tensor.float() if tensor.is_floating_point() else tensor).contiguous()
                )
            else:
                self.add_module(field, fields[field])

    @classmethod
    def named(cls, name: str, tensors: Mapping[str, Tensor]) -> Self:
        return cls(
            **{
                field: tensors[f"{name}.{field}"]
                if kind is Tensor
                else kind.named(f"{name}.{field}", tensors)
                for field, kind in inspect.get_annotations(cls).items()
            }
        )

    def under(self, name: str) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for field, kind in inspect.get_annotations(type(self)).items():
            value, path = getattr(self, field), f"{name}.{field}"
            tensors |= {path: value.clone()} if kind is Tensor else value.under(path)
        return tensors
