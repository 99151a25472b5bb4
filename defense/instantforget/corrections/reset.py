"""The paper's correction (equation 15): move the head's input towards a neutral one."""

from torch import Tensor, nn

from instantforget.observer import Readings


class NeutralReset(nn.Module):
    """The head is linear, so blending its inputs by `beta` is blending its outputs by `beta`.

    Args:
        neutral_logits: The head's output at `M_n`: (K,), or (K, K) with one row per predicted class.
        beta: 1 replaces the features; less keeps some of them.
    """

    def __init__(self, neutral_logits: Tensor, beta: float) -> None:
        super().__init__()
        classes = neutral_logits.shape[-1]
        self.neutral_logits = nn.Buffer(neutral_logits.float().expand(classes, classes).contiguous())
        self.beta = beta

    def forward(self, readings: Readings) -> Tensor:
        neutral = self.neutral_logits.index_select(0, readings.logits.argmax(1))
        return (1 - self.beta) * readings.logits + self.beta * neutral
