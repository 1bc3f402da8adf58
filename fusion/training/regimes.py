"""Learning from unlabelled crops too: pseudo-labels, mixing and an adversary."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from fusion.inputs import Input
from fusion.models.base import Network
from fusion.training.adversary import Adversary
from fusion.training.augment import HOST, augment
from fusion.training.batch import Batch
from fusion.training.cache import LABELS
from fusion.training.learner import Learner
from fusion.training.losses import bce
from fusion.training.mixing import hide_source, paste
from fusion.training.sampling import Crop, Draw

# In shares of the run, so that they suit a short one as well as a long one.
LABELS_ONLY, FULL_WEIGHT = 0.2, 0.4
TEACHER_MEMORY = 0.05

HIDE_CHANCE, STRONG_JITTER = 0.5, 2.0
ADVERSARY_RATE = 0.1


class SemiSupervised(Learner):
    """A learner, with a share of each batch given to unlabelled crops.

    Those come as they are from `draw_unlabelled`, with labels that are NaN off usable ground.
    `peer` is the second network of cross pseudo-supervision.
    """

    def __init__(
        self,
        plain: Learner,
        draw_unlabelled: Draw,
        inputs: Mapping[str, Input],
        bands: Sequence[str],
        peer: Learner | None = None,
    ) -> None:
        super().__init__(
            plain.network, plain.draw, plain.objective, plain.settings, plain.device, plain.augment
        )
        self.draw_unlabelled, self.inputs, self.bands = draw_unlabelled, inputs, bands
        self.regime = regime = self.settings.regime
        self.peer = peer.network if peer else None
        self.rates = plain.rates | (peer.rates if peer else {})
        self.teacher = None
        if regime.mean_teacher:
            self.teacher = copy.deepcopy(self.network).requires_grad_(False)
        self.adversary = Adversary() if regime.adversarial else None
        if self.adversary:
            self.rates |= dict.fromkeys(self.adversary.parameters(), ADVERSARY_RATE)

    def batch(self, size: int, rng: np.random.Generator, done: float) -> Batch:
        """On the host, where the lessons are mixed."""
        count = min(max(round(size * self.settings.unlabelled), 1), size - 1) if _ramp(done) else 0
        labelled = [self.labelled(rng, HOST, done) for _ in range(size - count)]
        return Batch(labelled, [self.draw_unlabelled(rng) for _ in range(count)], rng)

    def end_step(self, done: float) -> None:
        super().end_step(done)
        if self.teacher:
            self.average_into(self.teacher, TEACHER_MEMORY)

    def forward(self, batch: Batch, done: float) -> tuple[Tensor, Tensor]:
        labelled, ramp = batch.labelled, _ramp(done)
        pairs = [(self.network, self.teacher or self.peer)]
        pairs += [(self.peer, self.network)] if self.peer else []
        # Both teach before either learns, as a pass in training mode moves a network's norms.
        lessons = [self._lesson(teacher, batch.unlabelled, batch.rng) for _, teacher in pairs]

        on_labels, others = [], []
        for (student, teacher), lesson in zip(pairs, lessons, strict=True):
            # In one batch, so that the norms' statistics are those of all ground.
            answers = self.ask(student, [*labelled, *lesson])
            known, guessed = answers[: len(labelled)], answers[len(labelled) :]
            on_labels.append(known.loss(self.objective))
            if lesson and teacher:
                weight = self.regime.mean_teacher or self.regime.cross_pseudo
                # Hard labels or Dice would widen the target a little more with every lesson.
                disagreement = bce(guessed.logits[:, :1].float(), guessed.labels[:, :1])
                others.append(ramp * weight * disagreement[0])
            if lesson and self.adversary:
                judging, fooling = self.adversary(known.logits, guessed.logits)
                others.append(judging + ramp * self.regime.adversarial * fooling)
        return torch.stack(on_labels + others).sum(), on_labels[0]

    def _lesson(
        self,
        teacher: Network | None,
        crops: Sequence[Crop],
        rng: np.random.Generator,
    ) -> list[Crop]:
        """The crops as a student sees them, labelled by a teacher that saw them unchanged."""
        if not crops:
            return []
        labels = torch.full((len(crops), len(self.bands), *crops[0][LABELS].shape[1:]), torch.nan)
        if teacher:
            # The crops' own labels are 0 or NaN, so adding them leaves out unusable ground.
            with torch.no_grad():
                answers = self.ask(teacher.eval(), crops)
            teacher.train()
            labels[:, :1] = (answers.logits[:, :1].float().sigmoid() + answers.labels).cpu()
        guessed = [crop | {LABELS: own} for crop, own in zip(crops, labels, strict=True)]
        lesson = []
        for index, crop in enumerate(guessed):
            if rng.random() < self.regime.classmix:
                crop = paste(crop, guessed[index - 1], rng)
            jitter = STRONG_JITTER if teacher else 1
            crop = augment(crop, self.inputs, self.bands, self.settings.augment, rng, jitter=jitter)
            if rng.random() < self.regime.paste:
                crop = paste(crop, self.labelled(rng, HOST), rng)
            if teacher and rng.random() < HIDE_CHANCE:
                crop = hide_source(crop, self.inputs, rng)
            lesson.append(crop)
        return lesson


def _ramp(done: float) -> float:
    return float(np.interp(done, (LABELS_ONLY, FULL_WEIGHT), (0, 1)))
