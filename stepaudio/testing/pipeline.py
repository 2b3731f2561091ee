"""The check that a codec works with everything else."""

import json
import tempfile
from pathlib import Path

import torch

from stepaudio.audio import Audio
from stepaudio.testing.asserts import require

RATE = 16_000
WORDS = ("low", "middle", "high")


def check_pipeline(codec: str) -> None:
    """Go through `prepare`, the `tiny` recipe, `generate` and `stream`, with `--codec codec`."""
    # Lightning takes seconds to import, and the other checks do not need it.
    from stepaudio.data.prepare import prepare
    from stepaudio.generation import StepAudio
    from stepaudio.workflows.fit import fit

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prepare(_write_tones(folder), folder / "store", codec)
        paths = ["--data.train", str(folder / "store"), "--trainer.default_root_dir", name]
        fit(["--config", "tiny", *paths, "--trainer.enable_progress_bar", "false"])
        model = StepAudio.from_pretrained(folder / "model", precision="float32")
        options: dict = {"seed": 0, "min_seconds": 0.5, "max_seconds": 0.7}
        whole = model.generate("SCRIPT: <ann> low", **options)
        streamed = Audio.join(list(model.stream("SCRIPT: <ann> low", **options)))
    require(0.5 <= whole.seconds <= 0.7, f"Asked for 0.5 to 0.7 s, it made {whole.seconds} s.")
    require(whole.waveform.isfinite().all() and whole.waveform.any(), "It made silence or NaN.")
    same = torch.equal(streamed.waveform, whole.waveform) or not model.codec.deterministic
    require(same and streamed.seconds == whole.seconds, "stream() differs from generate().")


def _write_tones(folder: Path) -> Path:
    lines = []
    for number in range(12):
        pitch = 300 * (1 + number % len(WORDS)) + 5 * number
        time = torch.arange(RATE // 2 + 99 * number) / RATE
        Audio(0.3 * torch.sin(2 * torch.pi * pitch * time), RATE).save(folder / f"{number}.wav")
        record = {"audio": f"{number}.wav", "text": WORDS[number % len(WORDS)], "speaker": "ann"}
        lines.append(json.dumps(record))
    (folder / "manifest.jsonl").write_text("\n".join(lines))
    return folder / "manifest.jsonl"
