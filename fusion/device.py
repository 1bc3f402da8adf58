"""Where networks run, and in which precision."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from sensors.errors import InputError


@dataclass(frozen=True)
class Device:
    place: torch.device
    dtype: torch.dtype
    asked: str | None = field(default=None, compare=False)
    """What the user named, for a worker to choose by among its own devices."""

    @classmethod
    def choose(cls, name: str | None = None) -> "Device":
        """CUDA, else MPS, else the CPU; in bf16 where the hardware has it natively."""
        best = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        count = torch.accelerator.device_count() if ":" in (name or "") else 0
        if name not in (None, "cpu", best.type, *(f"{best.type}:{n}" for n in range(count))):
            raise InputError(f"There is no device '{name}' here. Use '{best.type}'.")
        place = best if name is None else torch.device(name)
        return cls(place, torch.bfloat16 if _has_bf16(place) else torch.float32, name)

    @classmethod
    def for_worker(cls, name: str | None, number: int) -> "Device":
        """Unless one GPU is named, the workers of a machine take its GPUs in turn."""
        device = cls.choose(name)
        if device.place.type != "cuda" or device.place.index is not None:
            return device
        return cls.choose(f"cuda:{number % torch.cuda.device_count()}")

    @property
    def is_cpu(self) -> bool:
        return self.place.type == "cpu"

    @property
    def compiles(self) -> bool:
        return self.place.type == "cuda"

    def finish(self) -> None:
        """Wait for what this thread has asked of a CUDA device, but not for other streams."""
        if self.place.type == "cuda":
            torch.cuda.current_stream(self.place).synchronize()

    def room_for(self, work: Callable[[], torch.Tensor]) -> tuple[torch.Tensor, float]:
        """The result of `work`, and how many times its needs fit in a CUDA device's free memory."""
        if self.place.type != "cuda":
            return work(), 1
        torch.cuda.reset_peak_memory_stats(self.place)
        held = torch.cuda.memory_allocated(self.place)
        result = work()
        needed = torch.cuda.max_memory_allocated(self.place) - held
        # To the driver, what torch keeps in reserve is not free.
        free = torch.cuda.mem_get_info(self.place)[0] + torch.cuda.memory_reserved(self.place)
        return result, (free - held) / max(needed, 1)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.place.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def __str__(self) -> str:
        return f"{self.place} in {str(self.dtype).removeprefix('torch.')}"


def _has_bf16(place: torch.device) -> bool:
    if place.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities() if place.type == "cpu" else {}
    return any(capabilities.get(feature) for feature in ("avx512_bf16", "amx_bf16"))
