"""The one trainer, for models that exist to be experimented on."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn


def train(
    model: nn.Module,
    inputs: Tensor,
    labels: Tensor,
    *,
    prepare: Callable[[Tensor], Tensor],
    epochs: int,
    batch_size: int = 64,
    learning_rate: float = 3e-3,
    weight_decay: float = 1e-2,
    seed: int = 0,
    bfloat16: bool = False,
    checkpoint: Path | None = None,
) -> None:
    """AdamW on a one-cycle schedule.

    Args:
        prepare: Turns a batch of `inputs` into what the model takes.
        bfloat16: Faster where the processor has it, and far slower where it does not.
        checkpoint: A file that is written after each epoch, and resumed from if it exists.
    """
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=weight_decay)
    steps = epochs * math.ceil(len(inputs) / batch_size)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, total_steps=steps)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "schedule": schedule}
    if checkpoint and checkpoint.exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)
    order = torch.Generator().manual_seed(seed)
    model.train()
    for epoch in range(epochs):
        batches = torch.randperm(len(inputs), generator=order).split(batch_size)
        if epoch * len(batches) < schedule.last_epoch:  # The schedule counts steps, despite the name.
            continue
        for rows in batches:
            with torch.autocast(inputs.device.type, torch.bfloat16, enabled=bfloat16):
                loss = nn.functional.cross_entropy(model(prepare(inputs[rows])), labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        if checkpoint:
            partial = checkpoint.with_suffix(".partial")
            torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
            partial.replace(checkpoint)
    model.eval()
