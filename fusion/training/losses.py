"""Losses that ignore unlabelled pixels."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits


def bce_dice(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy plus Dice over a batch `(n, head, y, x)`, whose labels are NaN if unknown.

    The first head is the result. Any others only help it, and share a weight of one between them.
    """
    known, labels = labels.isfinite(), labels.nan_to_num()
    pixels = (0, 2, 3)
    entropy = binary_cross_entropy_with_logits(logits, labels, reduction="none") * known
    probability = logits.sigmoid() * known
    # The minimum is the product for labels of 0 and 1, and does not push softer ones to those.
    overlap, total = probability.minimum(labels).sum(pixels), (probability + labels).sum(pixels)
    by_head = (
        entropy.sum(pixels) / known.sum(pixels).clamp(min=1) + 1 - (2 * overlap + 1) / (total + 1)
    )
    return by_head[0] + by_head[1:].sum() / max(len(by_head) - 1, 1)
