"""From sources to a folder of scenes with a manifest."""

import wave
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from tqdm import trange

from stepaudio.audio import Audio
from stepaudio.data.compose.drawing import Composer
from stepaudio.data.compose.library import Library
from stepaudio.data.compose.options import Options
from stepaudio.data.sources import Columns, open_source
from stepaudio.errors import ConfigError
from stepaudio.files import atomic, require_vacant

_SCENES_PER_FOLDER = 1000


@dataclass
class Summary:
    """What was written. `kinds` counts the scenes of each kind."""

    manifest: Path
    kinds: Counter[str] = field(default_factory=Counter)
    seconds: float = 0.0

    def __str__(self) -> str:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.kinds.most_common())
        length = timedelta(seconds=round(self.seconds))
        return f"Wrote {self.manifest}: {self.kinds.total():,} scenes ({kinds}), {length} of audio"


def compose(
    sources: Sequence[str | Path],
    out: str | Path,
    scenes: int = 1000,
    seed: int = 0,
    options: Options | None = None,
    columns: Columns | None = None,
) -> Summary:
    """Write scenes and `manifest.jsonl` to the new folder `out`, whole or not at all."""
    if not sources or scenes < 1 or seed < 0:
        raise ConfigError("Give at least one source, 1 or more scenes and a seed of 0 or more.")
    out, fix = Path(out), "Choose another --out, or delete it first."
    require_vacant(out, fix)
    opened = [open_source(source, columns) for source in sources]
    summary, random = Summary(out / "manifest.jsonl"), np.random.default_rng(seed)
    with atomic(out.resolve()) as draft, TemporaryFile(dir=draft.parent) as scratch:
        composer = Composer(Library(opened, scratch, seed), options or Options(), random)
        draft.mkdir()
        with (draft / summary.manifest.name).open("w", encoding="utf-8") as manifest:
            for number in trange(scenes, desc="Composing"):
                kind, scene = composer.draw()
                name = f"audio/{number // _SCENES_PER_FOLDER:03}/{number:06}.wav"
                audio = scene.render(random)
                _write_wav(audio, draft / name)
                print(scene.record(name).to_json(), file=manifest)
                summary.kinds[kind] += 1
                summary.seconds += audio.seconds
        # `atomic` would replace whatever has been put there meanwhile.
        require_vacant(out, fix)
    return summary


def _write_wav(audio: Audio, path: Path) -> None:
    # `Audio.save` sets up an encoder and a draft for each file, which costs more than a scene.
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, wave.open(file, "wb") as wav:
        wav.setparams((1, 2, audio.sample_rate, len(audio.waveform), "NONE", ""))
        wav.writeframes(audio.pcm())
