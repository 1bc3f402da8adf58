"""What every network offers."""

from torch import Tensor, nn

from fusion.models.encoders import TimmEncoder


class Network(nn.Module):
    """Named, normalised sources `(n, band, y, x)`, NaN where missing, to logits `(n, head, y, x)`.

    Each source comes at its own stride.
    """

    def __init__(self) -> None:
        super().__init__()
        self.side_outputs: list[tuple[float, Tensor]] = []
        """Logits at any stride with their loss weights, left by a pass in training mode."""

    def pretrained_parameters(self) -> list[nn.Parameter]:
        encoders = [m for m in self.modules() if isinstance(m, TimmEncoder) and m.pretrained]
        return [weight for encoder in encoders for weight in encoder.parameters()]
