"""The default gate: how ill an input fits its predicted class, layer by layer. See docs/method.md."""

from torch import Tensor, nn

from instantforget.gates.evidence import Evidence, Surprise
from instantforget.gates.measures import Instruments, Measures, Usual
from instantforget.stored import Stored
from instantforget.taps import TapReadings

# The share of clean inputs whose alarm is above zero.
STIRRED = 0.1


class LayeredGate(Stored):
    """Gives the alarm, in nats: e times fewer clean inputs reach each further unit."""

    instruments: Instruments
    usual: Usual
    evidence: Evidence
    centre: Tensor
    class_gains: Tensor
    """About `centre`, they give clean evidence a like spread in every predicted class."""
    surprise: Surprise

    def forward(self, readings: TapReadings) -> Tensor:
        predicted = readings.logits.argmax(1)
        return self.alarm(self.instruments(readings.summaries, readings.logits, predicted), predicted)

    def alarm(self, measures: Measures, predicted: Tensor) -> Tensor:
        evidence = self.evidence(self.usual(measures, predicted))
        nats: Tensor = self.surprise((evidence - self.centre) * self.class_gains.index_select(0, predicted))
        return nats


class SilentGate(nn.Module):
    """For a model with no layer to read, which the referee defends alone."""

    def forward(self, readings: TapReadings) -> Tensor:
        return readings.logits.sum(1) * 0
