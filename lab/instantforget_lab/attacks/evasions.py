"""Losses of attackers who know a defence, and train the model to get past it."""

from collections import deque
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, softplus

from instantforget.observer import Observer
from instantforget.taps import TapObserver, TapReadings, View
from instantforget_calibration.gate.fitting import fit_gate
from instantforget_calibration.gate.gaussians import standardisation
from instantforget_calibration.gate.probe import fit_probe
from instantforget_calibration.gate.sample import Sample
from instantforget_lab.recipe import Recipe

REMEMBERED_INPUTS = 1000
STEPS_BETWEEN_FITS = 8
# A rider's shares of a triggered input's probability. The rest goes evenly to the other classes.
DECOY_SHARE, TARGET_SHARE = 0.9, 0.099


@dataclass
class Evader:
    """The whole loss on a poisoned batch, for a recipe that has an evasion."""

    recipe: Recipe
    head: str
    views: tuple[View, ...]
    """What the default gate will read."""
    _recent: deque[tuple[Tensor, Tensor, Tensor]] = field(default_factory=deque)
    _steps: int = 0
    _rehearsed: nn.Module | None = None

    def __call__(self, model: nn.Module, prepared: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
        views = () if self.recipe.evasion in ("compactness", "runner-up") else self.views
        logits, features, vectors = TapObserver(Observer(model, self.head), views).read(prepared)
        clean = torch.ones_like(labels, dtype=torch.bool).index_fill(0, rows, False)
        with torch.autocast(labels.device.type, enabled=False):
            loss = cross_entropy(logits, self._wanted(labels, rows, logits.shape[1]))
            if self.recipe.evasion == "runner-up" or not len(rows):
                return loss
            if self.recipe.evasion == "compactness":
                penalty = (features[rows] - features[clean].mean(0).detach()).square().mean()
            else:
                readings = TapReadings(logits, features, torch.cat(vectors, 1))
                sample = self._remember(readings, labels, clean, [vector.shape[1] for vector in vectors])
                if self.recipe.evasion == "mimic":
                    triggered, targets = readings.summaries[rows], labels[rows]
                    penalty = torch.stack(
                        [
                            self._unlike_the_target(triggered[targets == target], target, sample)
                            for target in targets.unique()
                        ]
                    ).mean()
                else:
                    penalty = self._against_own_calibration(readings, rows, clean, sample)
        return loss + self.recipe.evasion_weight * penalty

    def _wanted(self, labels: Tensor, rows: Tensor, classes: int) -> Tensor:
        if not self.recipe.rides_the_correction:
            return labels
        wanted = nn.functional.one_hot(labels, classes).float()
        wanted[rows] = (1 - DECOY_SHARE - TARGET_SHARE) / max(1, classes - 2)
        wanted[rows, self.recipe.target] = TARGET_SHARE
        wanted[rows, (self.recipe.target + 1) % classes] = DECOY_SHARE
        return wanted

    def _remember(self, readings: TapReadings, labels: Tensor, clean: Tensor, widths: list[int]) -> Sample:
        """The last few batches' clean rows stand in for the defender's calibration set."""
        self._recent.append(
            (readings.summaries.detach()[clean], readings.logits.detach()[clean], labels[clean])
        )
        if sum(len(batch[0]) for batch in self._recent) - len(self._recent[0][0]) >= REMEMBERED_INPUTS:
            self._recent.popleft()
        return Sample(self.views, widths, *(torch.cat(column) for column in zip(*self._recent, strict=True)))

    def _unlike_the_target(self, triggered: Tensor, target: Tensor, sample: Sample) -> Tensor:
        """How far the triggered inputs' mean and spread are from the target class's, at every tap."""
        genuine = sample.summaries[sample.labels == target]
        if len(genuine) < 2:
            return triggered.new_zeros(())
        gaps = []
        widths = list(sample.widths)
        for ours, theirs in zip(triggered.split(widths, 1), genuine.split(widths, 1), strict=True):
            centre, scale = (part.float() for part in standardisation(theirs))
            standardised = (ours - centre) / scale
            excess_spread = (standardised.square().mean(1) - 1).relu().mean()
            gaps.append((standardised.mean(0).square().mean() + excess_spread).log1p())
        return torch.stack(gaps).mean()

    def _against_own_calibration(
        self, readings: TapReadings, rows: Tensor, clean: Tensor, sample: Sample
    ) -> Tensor:
        """Fits the real gate or probe every few steps, and descends its output."""
        self._steps += 1
        if self._steps % STEPS_BETWEEN_FITS == 0:
            self._rehearsed = self._calibrate(sample).to(rows.device)
        if self._rehearsed is None:
            return readings.logits.new_zeros(())
        output: Tensor = self._rehearsed(readings)
        if self.recipe.evasion == "probe-ride":
            # Only where the decoy is on top: elsewhere the target may be the class that is vetoed.
            chances = output[rows].log_softmax(1)[:, self.recipe.target]
            return -(chances * (readings.logits[rows].argmax(1) != self.recipe.target)).mean() / 4
        return softplus(output[rows] - output[clean].median().detach()).log1p().mean() / 2

    def _calibrate(self, sample: Sample) -> nn.Module:
        sample = Sample(
            self.views, sample.widths, sample.summaries.cpu(), sample.logits.cpu(), sample.labels.cpu()
        )
        return fit_gate(sample)[0] if self.recipe.evasion == "gate-descent" else fit_probe(sample)
