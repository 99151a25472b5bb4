"""Finds triggered images among the calibration images. See docs/method.md.

A defence that is fitted on them learns that they are usual, and they vouch for each other. So a trial gate
and a trial referee are fitted on the least suspicious images alone, and then judge them all.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from instantforget.gates.evidence import Surprise
from instantforget.gates.layered import STIRRED
from instantforget.gates.measures import Instruments
from instantforget.taps import TapReadings
from instantforget_calibration.gate.fitting import fit_gate
from instantforget_calibration.gate.sample import Sample
from instantforget_calibration.referee.ridge import Ridge, centred_embedding, votes_of_others

MOST_TRIALS = 4
# Real classes differ, so an excess is this many times what is expected.
EXCESS = 3
FALSE_SUSPICION = 0.01
# One trigger pushes all its images the same way. Clean images that are odd are odd in their own ways.
ALIKE = 0.6
FEWEST_ALIKE = 3


def screen(sample: Sample, outside_view: Sequence[Tensor]) -> Tensor:
    """A mask of the suspects. `outside_view` is features that the model had no part in, if there are any."""
    answers = nn.functional.one_hot(sample.predicted).float()
    unit = centred_embedding(outside_view or [sample.span("grid")(sample.summaries).tanh()])
    counts = answers.sum(0) + 1
    # Class means start it off: unlike the fits, they cannot bend to a small group.
    misfits = _doubts((unit @ (unit.T @ answers) - answers) / counts, answers)
    # A rare class is doubted whole while its images are distrusted, but they vouch for each other.
    unvouched = _doubts(Ridge.fit(unit, answers).left_out, answers) > 0
    if not sample.views:
        doubts = _doubts(votes_of_others(unit, answers, _in_nats(misfits) <= 0), answers)
        return in_excess(_in_nats(doubts).where(unvouched, -torch.inf), sample.predicted)
    means = sample.span("mean")(sample.summaries)
    alarms = (means - (answers.T @ means / counts[:, None])[sample.predicted]).square().mean(1)
    suspects = torch.zeros(len(unit), dtype=torch.bool)
    for trial in range(MOST_TRIALS):
        trusted = (_in_nats(alarms) <= 0) & (_in_nats(misfits) <= 0) & ~suspects
        if len(sample.predicted[trusted].unique()) < 2:
            break
        gate, left_out = fit_gate(sample.at(trusted))
        alarms = gate(TapReadings(sample.logits, sample.logits, sample.summaries))
        alarms[trusted] = left_out
        doubts = _doubts(votes_of_others(unit, answers, trusted), answers)
        earlier, suspects = (
            suspects,
            _suspects(sample, gate.instruments, _in_nats(alarms), _in_nats(doubts), unvouched),
        )
        if trial and not (suspects & ~earlier).any():
            break
    return suspects


def _suspects(
    sample: Sample, instruments: Instruments, alarms: Tensor, doubts: Tensor, unvouched: Tensor
) -> Tensor:
    geometry, predicted = instruments.geometry, sample.predicted
    pushes = geometry.whitened(instruments.means(sample.summaries)) - geometry.class_means[predicted]
    pushes = nn.functional.normalize(pushes[:, len(geometry.sizes) // 2 :].flatten(1))
    suspicion = torch.logaddexp(alarms, doubts) - math.log(2)
    suspects = torch.zeros_like(predicted, dtype=torch.bool)
    # Each group leaves the test as it is found, since a class may be the target of several triggers.
    while (group := _alike(pushes, in_excess(suspicion, predicted), predicted)).any():
        if in_excess(suspicion.where(group, -torch.inf), predicted).any():
            suspects |= group
        suspicion[group] = -torch.inf
    # A model that was trained to fool the gate shows no push, but its answers are still doubted.
    return suspects | in_excess(doubts.where(unvouched & ~suspects, -torch.inf), predicted)


def in_excess(suspicion: Tensor, predicted: Tensor) -> Tensor:
    """A mask of the most suspicious images of each class that has too many for chance.

    Args:
        suspicion: In nats, as the gate's alarm is.
    """
    suspects = torch.zeros_like(predicted, dtype=torch.bool)
    for label in (labels := predicted.unique()):
        rows = (predicted == label).nonzero().flatten()
        loudest, order = suspicion[rows].double().sort(descending=True)
        seen, allowed = torch.arange(1, len(rows) + 1), EXCESS * len(rows) * STIRRED * (-loudest).exp()
        # The chance of a Poisson count of at least `seen`.
        if torch.special.gammainc(seen.double(), allowed).min() < FALSE_SUSPICION / len(labels):
            suspects[rows[order[: int(seen[seen >= allowed].max())]]] = True
    return suspects


def _alike(pushes: Tensor, candidates: Tensor, predicted: Tensor) -> Tensor:
    """A mask of the largest group of candidates that are pushed one way, and of all that go with them."""
    rows = candidates.nonzero().flatten()
    neighbours = (pushes[rows] @ pushes[rows].T > ALIKE) & (predicted[rows, None] == predicted[rows])
    if not len(rows) or neighbours.sum(1).max() < FEWEST_ALIKE:
        return torch.zeros_like(candidates)
    core = rows[neighbours[neighbours.sum(1).argmax()]]
    group = pushes @ nn.functional.normalize(pushes[core].mean(0), dim=0) > ALIKE
    return (group & (predicted == predicted[core[0]])).index_fill(0, core, True)


def _doubts(votes: Tensor, answers: Tensor) -> Tensor:
    return votes.masked_fill(answers > 0, -torch.inf).amax(1) - (votes * answers).sum(1)


def _in_nats(values: Tensor) -> Tensor:
    nats: Tensor = Surprise.fit(values, zero_at=1 - STIRRED, tail=1 - STIRRED)(values)
    return nats
