"""Loss terms about outlines and connections, of the same form as those in `losses`.

Unlabelled ground is treated like the outside of the crop: no shape begins or ends at its edge.
"""

import numpy as np
import torch
from skimage.morphology import skeletonize
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d, pad

from fusion.training.losses import PIXELS, bce

EROSIONS = 10
"""The half width, in pixels, up to which clDice finds a skeleton."""
OUTLINE_TOLERANCE = 2
GAP_WINDOW, GAP_WEIGHT = 9, 60


def boundary(logits: Tensor, labels: Tensor) -> Tensor:
    """One minus the F1 of the two outlines, each matched within a few pixels of the other."""
    known = labels.isfinite()
    found, true = (
        (surface + _dilate((1 - surface).where(known, 0), 3) - 1).where(known, 0)
        for surface in (logits.sigmoid(), labels.nan_to_num())
    )
    size = 2 * OUTLINE_TOLERANCE + 1
    return 1 - _f1(_share(found, _dilate(true, size)), _share(true, _dilate(found, size)))


def cldice(logits: Tensor, labels: Tensor) -> Tensor:
    """One minus the F1 of each soft skeleton within the other surface."""
    known, found, true = labels.isfinite(), logits.sigmoid(), labels.nan_to_num()
    precision = _share(_soft_skeleton(found, known), true)
    return 1 - _f1(precision, _share(_soft_skeleton(true, known), found))


def skeleton_recall(logits: Tensor, labels: Tensor) -> Tensor:
    """One minus the mean probability in a tube round the labels' skeleton."""
    present = labels >= 0.5
    tube = _dilate_by_cross(_dilate_by_cross(_skeleton(present))) * present
    return 1 - _share(tube, logits.sigmoid())


def gap(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy that weighs far more round the dead ends of the prediction."""
    known = labels.isfinite()
    skeleton = _skeleton((logits >= 0) & known)
    # A road that leaves the labelled ground does not end there.
    is_inland = _count(known.float(), GAP_WINDOW) == GAP_WINDOW**2
    ends = _count(skeleton * (_count(skeleton, 3) == 2) * is_inland, GAP_WINDOW)
    return bce(logits, labels, (GAP_WEIGHT * ends).clamp(min=1))


def _soft_skeleton(surface: Tensor, known: Tensor) -> Tensor:
    rest = torch.ones_like(surface)
    for _ in range(EROSIONS + 1):
        eroded = 1 - _dilate_by_cross((1 - surface).where(known, 0))
        rest = rest * (1 - (surface - _dilate(eroded.where(known, 0), 3)).relu())
        surface = eroded
    return (1 - rest).where(known, 0)


def _skeleton(masks: Tensor) -> Tensor:
    thinned = np.stack([skeletonize(mask) for mask in masks.flatten(0, 1).cpu().numpy()])
    return torch.from_numpy(thinned).reshape(masks.shape).to(masks.device, torch.float32)


def _dilate(pixels: Tensor, size: int) -> Tensor:
    return max_pool2d(pixels, size, 1, size // 2)


def _dilate_by_cross(pixels: Tensor) -> Tensor:
    return max_pool2d(pixels, (3, 1), 1, (1, 0)).maximum(max_pool2d(pixels, (1, 3), 1, (0, 1)))


def _count(pixels: Tensor, size: int) -> Tensor:
    """The sum in a square round each pixel."""
    return (avg_pool2d(pad(pixels, [size // 2] * 4), size, 1) * size**2).round()


def _share(part: Tensor, within: Tensor) -> Tensor:
    return ((part * within).sum(PIXELS) + 1) / (part.sum(PIXELS) + 1)


def _f1(precision: Tensor, recall: Tensor) -> Tensor:
    return 2 * precision * recall / (precision + recall)
