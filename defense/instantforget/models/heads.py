"""Finding a model's final linear layer, and making its output the model's logits."""

import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from instantforget.errors import ModelError

_LOGIT_KEYS = ("logits", "logit", "out", "output", "pred")


def logits_of(output: Any) -> Tensor:
    """(N, K) from a tensor, a tuple's first item, or the `logits` of a dict or an output object."""
    if isinstance(output, Tensor):
        return output if output.dim() == 2 else output.reshape(output.shape[0], -1)
    if hasattr(output, "logits"):
        return logits_of(output.logits)
    if isinstance(output, Mapping) and output:
        return logits_of(output[next((key for key in _LOGIT_KEYS if key in output), next(iter(output)))])
    if isinstance(output, tuple | list) and output:
        return logits_of(output[0])
    raise ModelError(f"The model returns a {type(output).__name__}, which holds no logits.")


def head_vector(head_input: Tensor) -> Tensor:
    """(N, D). A 1x1 convolution commutes with the average pooling after it, so its input is pooled."""
    # Without keepdim, OpenVINO fuses the per-channel step that follows along the wrong axis.
    return head_input if head_input.dim() == 2 else head_input.flatten(2).mean(2, keepdim=True).flatten(1)


def head_parameters(head: nn.Module) -> tuple[Tensor, Tensor]:
    """Weight (K, D) and bias (K,), such that logits == head_vector(x) @ weight.T + bias."""
    if not isinstance(head, nn.Linear | nn.Conv1d | nn.Conv2d):
        raise ModelError(f"A head is a linear layer or a 1x1 convolution, not a {type(head).__name__}.")
    weight = head.weight.detach().flatten(1)
    return weight, weight.new_zeros(len(weight)) if head.bias is None else head.bias.detach()


class Adapter(nn.Module):
    """Gives plain logits from a linear head to a model that returns something else.

    With `source`, the answer is that layer's output, whatever the model does with it afterwards. With
    `readout`, that new layer is the head: it reads the input of `source`, or else the model's own logits.
    """

    def __init__(self, wrapped: nn.Module, *, source: str | None, readout: Tensor | None = None) -> None:
        super().__init__()
        self.wrapped = wrapped
        self.source = source
        self.readout: nn.Linear | None = None
        if readout is not None:
            self.readout = nn.Linear(readout.shape[1] - 1, len(readout))
            self.readout.load_state_dict({"weight": readout[:, :-1], "bias": readout[:, -1]})
        self._seen: dict[int, Tensor] = {}
        if source is not None:
            wrapped.get_submodule(source).register_forward_hook(self._keep)
        self.eval().requires_grad_(False)

    def _keep(self, _layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        self._seen[threading.get_ident()] = output.clone() if self.readout is None else inputs[0]

    def forward(self, inputs: Tensor) -> Tensor:
        output = self.wrapped(inputs)
        vector = (
            logits_of(output) if self.source is None else head_vector(self._seen.pop(threading.get_ident()))
        )
        return vector if self.readout is None else self.readout(vector)


def unwrapped(module: nn.Module) -> nn.Module:
    return module.wrapped if isinstance(module, Adapter) else module


def attach_head(module: nn.Module, trial: Tensor, wanted: str | None) -> tuple[nn.Module, str]:
    """The module, in an Adapter if it needs one, and the dotted name of its head."""
    layers = {name: layer for name, layer in module.named_modules() if _is_linear(layer)}
    if wanted is not None and wanted not in layers:
        wanted = _resolve(module, layers, wanted)
    output, linear_outputs = _observe(module, layers, trial)
    logits = logits_of(output)
    if not logits.isfinite().all():
        raise ModelError("The model's output is NaN or infinite on a trial input: its weights are unusable.")

    returned = [logits] if hasattr(output, "logits") and wanted is None else tensors_in(output)
    heads = [
        name
        for name, values in linear_outputs.items()
        if values is not None
        and wanted in (None, name)
        and any(_gives(values, tensor) for tensor in returned)
    ]
    if len(heads) > 1:
        raise ModelError(
            f"The model returns the output of several layers ({', '.join(heads)}). Pick one with --head."
        )
    if heads:
        return _through(module, heads[0], linear_outputs[heads[0]], logits)

    # Something that is not linear follows the last layer (SqueezeNet's ReLU, two heads averaged, a scale).
    # The logits themselves are then the last features that a linear map reads.
    classes = logits.shape[1]
    feeding = [name for name in linear_outputs if len(head_parameters(layers[name])[1]) == classes]
    last = list(linear_outputs)[-1:]
    if classes > 1 and feeding and feeding[-1:] == last and wanted in (None, *last):
        if logits.min() >= 0 and close(logits.sum(1), torch.ones(len(logits))):
            raise ModelError(
                "The model returns probabilities that no linear layer explains. Return logits instead."
            )
        return Adapter(module, source=None, readout=torch.eye(classes, classes + 1)), "readout"
    cause = f"--head {wanted} does not produce" if wanted else "No linear layer or 1x1 convolution produces"
    raise ModelError(
        f"{cause} the model's output of shape {tuple(logits.shape)}. The last such layers to run are: "
        f"{', '.join(list(linear_outputs)[-3:]) or 'none'}. The model must end in a classification head."
    )


def _through(module: nn.Module, name: str, values: Tensor | None, logits: Tensor) -> tuple[nn.Module, str]:
    weight, bias = head_parameters(module.get_submodule(name))
    if len(bias) == 1:  # One logit z means the two classes (0, z).
        row = torch.cat([weight, bias[:, None]], 1)
        return Adapter(module, source=name, readout=torch.cat([torch.zeros_like(row), row])), "readout"
    if values is not None and close(values, logits):
        return module, name
    return Adapter(module, source=name), f"wrapped.{name}".rstrip(".")


def _is_linear(layer: nn.Module) -> bool:
    if isinstance(layer, nn.Conv1d | nn.Conv2d):
        return set(layer.kernel_size) == {1} and layer.groups == 1
    return isinstance(layer, nn.Linear)


def _resolve(module: nn.Module, layers: Mapping[str, nn.Module], wanted: str) -> str:
    """`--head classifier` means the last layer of that MLP."""
    inside = [name for name in layers if name.startswith(f"{wanted}.")]
    if inside:
        return inside[-1]
    cause = (
        "is not a linear layer or a 1x1 convolution"
        if wanted in dict(module.named_modules())
        else "does not exist"
    )
    raise ModelError(
        f"--head {wanted} {cause}. The model's last are: {', '.join(list(layers)[-3:]) or 'none'}."
    )


def _observe(
    module: nn.Module, layers: Mapping[str, nn.Module], trial: Tensor
) -> tuple[Any, dict[str, Tensor | None]]:
    """The model's output and, in running order, each layer's linear map of its pooled input."""
    seen: dict[str, Tensor | None] = {}

    def record(name: str, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        usable = name not in seen and inputs and (inputs[0].dim() == 2) == isinstance(layer, nn.Linear)
        seen.pop(name, None)
        seen[name] = nn.functional.linear(head_vector(inputs[0]), *head_parameters(layer)) if usable else None

    hooks = [layer.register_forward_pre_hook(partial(record, name)) for name, layer in layers.items()]
    try:
        with torch.no_grad():
            output = module(trial)
            logits_of(output)
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"The model fails on a batch of shape {tuple(trial.shape)}; check --size and the number of "
            f"channels. {type(error).__name__}: {error}"
        ) from error
    finally:
        for hook in hooks:
            hook.remove()
    return output, seen


def tensors_in(output: Any) -> list[Tensor]:
    if isinstance(output, Tensor):
        return [output.reshape(len(output), -1)] if output.dim() and output.numel() else []
    if isinstance(output, Mapping):
        output = list(output.values())
    items = output if isinstance(output, tuple | list) else getattr(output, "__dict__", {}).values()
    return [tensor for item in items for tensor in tensors_in(item)]


def _gives(values: Tensor, returned: Tensor) -> bool:
    forms = values, values.log_softmax(1), values.softmax(1), values.sigmoid()
    return any(close(form, returned) for form in forms)


def close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and bool((first - second).abs().max() <= 1e-4 * first.abs().max())
