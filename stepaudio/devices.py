"""Which device to use, and what it is fast at."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from stepaudio.errors import ConfigError


def choose_device(device: str | torch.device | None = None) -> torch.device:
    """The device asked for; by default CUDA, then MPS, then the CPU."""
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    present = [*["cuda"] * bool(gpus), *gpus, *["mps"] * torch.backends.mps.is_available(), "cpu"]
    if device is not None and str(device).removesuffix(":0") not in present:
        raise ConfigError(f"There is no device {str(device)!r} here. Use {' or '.join(present)}.")
    return torch.device(device or present[0])


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.cpu._is_avx512_bf16_supported()
    )


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Take numbers under 1e-38 as 0. A softmax's gradient has many, and they slow Intel CPUs."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
