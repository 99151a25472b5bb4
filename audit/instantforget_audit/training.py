"""The one trainer, for models that exist to be experimented on."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ConstantLR, LRScheduler, OneCycleLR

from instantforget.models import logits_of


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
    schedule = OneCycleLR(optimizer, learning_rate, total_steps=steps)
    model.train()
    optimise(
        optimizer,
        lambda rows: nn.functional.cross_entropy(logits_of(model(prepare(inputs[rows]))), labels[rows]),
        len(inputs),
        epochs=epochs,
        batch_size=batch_size,
        schedule=schedule,
        seed=seed,
        bfloat16=bfloat16,
        device=inputs.device.type,
        checkpoint=(checkpoint, model) if checkpoint else None,
    )
    model.eval()


def optimise(
    optimizer: torch.optim.Optimizer,
    loss: Callable[[Tensor], Tensor],
    count: int,
    *,
    epochs: int,
    batch_size: int,
    schedule: LRScheduler | None = None,
    seed: int = 0,
    bfloat16: bool = False,
    device: str = "cpu",
    checkpoint: tuple[Path, nn.Module] | None = None,
    on_step: Callable[[int], None] | None = None,
) -> None:
    """Minimises `loss`, which takes a shuffled batch of the row numbers below `count`.

    Args:
        schedule: Stepped after every batch. Without one the learning rate is constant.
        checkpoint: A file to write after each epoch and to resume from, and the model to keep in it.
        on_step: Told how many steps are done.
    """
    schedule = schedule or ConstantLR(optimizer, factor=1)
    file, model = checkpoint or (None, None)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "schedule": schedule}
    if file and file.exists():
        for name, state in torch.load(file, weights_only=True).items():
            parts[name].load_state_dict(state)
    order = torch.Generator().manual_seed(seed)
    for epoch in range(epochs):
        batches = torch.randperm(count, generator=order).split(batch_size)
        if epoch * len(batches) < schedule.last_epoch:  # The schedule counts steps, despite the name.
            continue
        for rows in batches:
            with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
                value = loss(rows)
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            schedule.step()
            if on_step:
                on_step(schedule.last_epoch)
        if file:
            partial = file.with_suffix(".partial")
            torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
            partial.replace(file)
