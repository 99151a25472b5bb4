"""The default gate: how ill an input fits its predicted class, layer by layer. See docs/method.md."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from instantforget.corrections.veto import VETOED, is_class
from instantforget.gates.texture import Texture
from instantforget.taps import TapReadings

# Keeps a logarithm finite for an input that lies exactly on a mean.
TINY = 1e-6
# Only this many leading coordinates tell classes apart, which bounds the cost of 1,000 classes.
CLASS_COORDINATES = 64


class Evidence(nn.Module):
    """For V views of means and peaks: V far, contrast, loudness, V torn, V + 1 rivalries, and any signs.

    A rivalry is how much nearer the nearest other class is than the predicted one, and torn is its positive
    part. The last rivalry is the logits' own. Only colour images have signs in their pixels.

    Args:
        tensors: `centre` and `scale` (F,) standardise the summaries. `whitener` (W, R) holds each view's map
            into coordinates where a class is a unit ball, one under another, and `widths` (V,) their
            heights. `class_means` (K, V, R) is in those coordinates. After those W values come
            `sign_count` signs, or the bands of `Texture`, and then the grids.
            `loudness_weights` (F,) average the peaks.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.centre = nn.Buffer(tensors["centre"].float())
        self.gain = nn.Buffer(1 / tensors["scale"].float())
        widths: list[int] = tensors["widths"].tolist()
        self.signs = Texture(tensors) if "texture_weights" in tensors else nn.Identity()
        from_pixels = int(tensors.get("sign_count", len(tensors.get("texture_centre", ()))))
        self.pixels = slice(sum(widths), sum(widths) + from_pixels)
        self.widths = [*widths, len(self.centre) - sum(widths)]
        self.whiteners = nn.ParameterList(
            nn.Parameter(whitener.T.float().contiguous(), requires_grad=False)
            for whitener in tensors["whitener"].split(widths)
        )
        self.loudness_weights = nn.Buffer(tensors["loudness_weights"].float()[None, : sum(widths)])
        self.class_means = nn.Buffer(tensors["class_means"].float())
        leading = self.class_means[..., : min(CLASS_COORDINATES, len(self.class_means))]
        self.leading = leading.shape[-1]
        self.class_weights = nn.Buffer(2 * leading.permute(1, 2, 0).contiguous())
        self.class_biases = nn.Buffer(-leading.square().sum(2).T[:, None].contiguous())

    def forward(self, summaries: Tensor, logits: Tensor, predicted: Tensor) -> Tensor:
        standardised = (summaries - self.centre) * self.gain
        views, grids = standardised.split(self.widths, 1)[:-1], standardised[:, self.pixels.stop :]
        whitened = torch.cat(
            [
                nn.functional.linear(view, whitener)
                for view, whitener in zip(views, self.whiteners, strict=True)
            ],
            1,
        ).unflatten(1, (len(views), -1))
        # Subtract, then square: in 16 bits the expanded form's large terms would cancel.
        far = (whitened - self.class_means.index_select(0, predicted)).square().mean(2)
        # Squared distances to each class, negated, less the large term that they all share.
        closeness = whitened[..., : self.leading].transpose(0, 1) @ self.class_weights + self.class_biases
        support = torch.cat([closeness, logits[None]])
        own = support.gather(2, predicted[None, :, None].expand(len(support), -1, 1))
        rivalries = (support - own).masked_fill(is_class(predicted, logits), VETOED).amax(2).T
        logarithms = (torch.cat([far, grids.square().mean(1, keepdim=True)], 1) + TINY).log()
        loudness = nn.functional.linear(standardised[:, : self.pixels.start], self.loudness_weights)
        signs = [self.signs(summaries[:, self.pixels])] if self.pixels.stop > self.pixels.start else []
        return torch.cat([logarithms, loudness, rivalries[:, :-1].relu(), rivalries, *signs], 1)


class LayeredGate(nn.Module):
    """Weighs the evidence into A alarms and takes their soft maximum, so that no layer can hush another.

    Args:
        tensors: Those of `Evidence`, and `alarm_weights` (E, A) for its first E statistics.
            `alarm_offsets` (K, A) and `class_gains` (K,) give clean scores one centre and a like spread in
            every predicted class.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.evidence = Evidence(tensors)
        self.weights = nn.Buffer(tensors["alarm_weights"].float())
        self.offsets = nn.Buffer(tensors["alarm_offsets"].float())
        self.gains = nn.Buffer(tensors["class_gains"].float())

    def forward(self, readings: TapReadings) -> Tensor:
        predicted = readings.logits.argmax(1)
        evidence = self.evidence(readings.summaries, readings.logits, predicted)[:, : len(self.weights)]
        alarms: Tensor = evidence @ self.weights - self.offsets.index_select(0, predicted)
        return alarms.logsumexp(1) * self.gains.index_select(0, predicted)
