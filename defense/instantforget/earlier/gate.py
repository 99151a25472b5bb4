"""The layered gate of formats 1 to 3: one matrix weighs columns of evidence, which it knows by position."""

from collections.abc import Mapping
from typing import Literal

import torch
from pydantic import BaseModel, PositiveFloat
from torch import Tensor, nn

from instantforget.earlier.signs import PixelSigns
from instantforget.earlier.texture import Texture, band_energies
from instantforget.gates.measures import TINY, Geometry
from instantforget.taps import TapObserver, TapReadings


class EarlierGate(BaseModel, frozen=True, extra="forbid"):
    pixels: Literal["signs", "texture"] | None = None
    grey_levels: tuple[PositiveFloat, ...] = ()

    def observer_and_gate(
        self, taps: TapObserver, tensors: Mapping[str, Tensor]
    ) -> tuple[nn.Module, nn.Module]:
        return _WithPixels(taps, self) if self.pixels else taps, _Alarms(tensors)


class _WithPixels(nn.Module):
    """What the pixels show comes before the grids."""

    def __init__(self, taps: TapObserver, settings: EarlierGate) -> None:
        super().__init__()
        self.taps = taps
        self.pixels = PixelSigns(settings.grey_levels) if settings.pixels == "signs" else band_energies
        self.place = sum(view.statistic != "grid" for view in taps.views)

    def forward(self, inputs: Tensor) -> TapReadings:
        shown = self.pixels(inputs).float()
        logits, features, vectors = self.taps.read(inputs)
        vectors.insert(self.place, shown)
        return TapReadings(logits, features, torch.cat(vectors, 1))


class _Alarms(nn.Module):
    """Its columns, for V means and peaks: V far, contrast, loudness, V torn, V + 1 rivalries, and signs."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.centre = nn.Buffer(tensors["centre"].float())
        self.gain = nn.Buffer(1 / tensors["scale"].float())
        self.geometry = Geometry(**tensors)
        self.signs = Texture(tensors) if "texture_weights" in tensors else nn.Identity()
        start = int(tensors["widths"].sum())
        self.pixels = slice(
            start, start + int(tensors.get("sign_count", len(tensors.get("texture_centre", ()))))
        )
        self.loudness_weights = nn.Buffer(tensors["loudness_weights"].float()[None, :start])
        self.weights = nn.Buffer(tensors["alarm_weights"].float())
        self.offsets = nn.Buffer(tensors["alarm_offsets"].float())
        self.gains = nn.Buffer(tensors["class_gains"].float())

    def forward(self, readings: TapReadings) -> Tensor:
        predicted = readings.logits.argmax(1)
        standardised = (readings.summaries - self.centre) * self.gain
        views, grids = standardised[:, : self.pixels.start], standardised[:, self.pixels.stop :]
        far, rivalries, own_rivalry = self.geometry(views, readings.logits, predicted)
        contrast = (grids.square().mean(1, keepdim=True) + TINY).log()
        loudness = nn.functional.linear(views, self.loudness_weights)
        columns = [far, contrast, loudness, rivalries.relu(), rivalries, own_rivalry]
        if self.pixels.stop > self.pixels.start:
            columns.append(self.signs(readings.summaries[:, self.pixels]))
        evidence = torch.cat(columns, 1)[:, : len(self.weights)]
        alarms: Tensor = evidence @ self.weights - self.offsets.index_select(0, predicted)
        return alarms.logsumexp(1) * self.gains.index_select(0, predicted)
