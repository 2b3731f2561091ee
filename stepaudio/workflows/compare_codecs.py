"""`stepaudio compare-codecs`: each codec on the user's own audio, by number of codebooks."""

import json
import math
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

import torch
from torchmetrics.functional.audio import scale_invariant_signal_distortion_ratio as si_sdr
from tqdm.auto import tqdm

from stepaudio.audio import Audio
from stepaudio.codecs import Codec, load_codec
from stepaudio.codecs.loading import require_codec
from stepaudio.data.manifest import Record
from stepaudio.data.samples import sample_recordings
from stepaudio.data.sources import Columns
from stepaudio.devices import choose_device
from stepaudio.errors import ConfigError, needing_extra
from stepaudio.files import atomic, require_vacant
from stepaudio.hub import require_published
from stepaudio.judges import heard_in
from stepaudio.judges.whisper import Whisper
from stepaudio.layers.spectra import MelDistance
from stepaudio.metrics import CodebookUse, ErrorRate
from stepaudio.workflows import pages

MEL_RATE = 24_000
CLIPS_TO_HEAR = 5
COLUMNS = {
    "codec": ("Codec", "{}"),
    "codebooks": ("Codebooks", "{}"),
    "bits_per_second": ("bit/s", "{:,.0f}"),
    "mel_distance": ("Mel distance", "{:.3f}"),
    "stoi": ("STOI", "{:.3f}"),
    "si_sdr": ("SI-SDR, dB", "{:.1f}"),
    "error_rate": ("Error rate", "{:.1%}"),
    "perplexity": ("Perplexity", "{:,.0f}"),
    "used": ("Codes used", "{:.0%}"),
    "encode_speed": ("Encode, × real time", "{:,.0f}"),
    "decode_speed": ("Decode, × real time", "{:,.0f}"),
}


@dataclass
class Row:
    """`perplexity` and `used` are those of the last of the `codebooks`."""

    codec: str
    codebooks: int | None = None
    bits_per_second: float | None = None
    mel_distance: float | None = None
    stoi: float | None = None
    si_sdr: float | None = None
    error_rate: float | None = None
    perplexity: float | None = None
    used: float | None = None
    encode_speed: float | None = None
    decode_speed: float | None = None

    def cells(self) -> list[str]:
        values = ((getattr(self, name), form) for name, (_, form) in COLUMNS.items())
        return ["" if value is None else form.format(value) for value, form in values]


def compare_codecs(
    source: str | Path,
    codecs: Sequence[str],
    out: str | Path,
    *,
    columns: Columns | None = None,
    codebooks: Sequence[int] = (1, 4),
    limit: int = 50,
    whisper: str | None = "openai/whisper-base",
    device: str | None = None,
    trust_code: bool = False,
) -> list[Row]:
    """Write `metrics.json`, `report.html` and clips to the new folder `out`.

    Each codec is measured whole, and cut to each of `codebooks` if it can be.
    """
    with needing_extra("evaluate"):
        import pystoi  # noqa: F401
    require_vacant(out := Path(out), "Choose another --out.")
    if limit < 1 or min(codebooks, default=1) < 1:
        raise ConfigError("Give --limit and --codebooks of 1 or more.")
    chosen = choose_device(device)
    for name in codecs:
        require_codec(name)
    if whisper:
        require_published(whisper, "the recogniser")
    clips = [(found.record, found.audio) for found in sample_recordings(source, limit, columns)]
    loaded = [load_codec(name, trust_code=trust_code).to(chosen) for name in codecs]
    judge = _Judge(clips, whisper, device)
    rows = [Row("original", error_rate=judge.error_rate([audio for _, audio in clips]))]
    takes = [[audio for _, audio in clips[:CLIPS_TO_HEAR]]]
    for name, codec in zip(codecs, loaded, strict=True):
        depths = sorted(
            {
                codec.num_codebooks,
                *(n for n in codebooks if codec.nested and n < codec.num_codebooks),
            }
        )
        for row, made in tqdm(
            _measure(name, codec, depths, judge), name, len(depths), unit="setting"
        ):
            rows.append(row)
            takes.append(made[:CLIPS_TO_HEAR])
    with atomic(out) as draft:
        _write(draft, rows, takes, clips)
    return rows


class _Judge:
    def __init__(
        self, clips: list[tuple[Record, Audio]], whisper: str | None, device: str | None
    ) -> None:
        self.records, self.originals = (
            [record for record, _ in clips],
            [audio for _, audio in clips],
        )
        self._mel = MelDistance(MEL_RATE)
        has_words = any(record.text for record in self.records)
        self._whisper = Whisper(whisper, device) if whisper and has_words else None

    def score(self, row: Row, made: list[Audio]) -> None:
        from pystoi import stoi

        mels, ratios, clarities = [], [], []
        for record, *pair in zip(self.records, self.originals, made, strict=True):
            real, ours = (audio.resampled(MEL_RATE).waveform for audio in pair)
            real, ours = real[: len(ours)], ours[: len(real)]
            mels.append(float(self._mel(ours[None], real[None])))
            ratios.append(float(si_sdr(ours, real)))
            # STOI means nothing for sounds that are not speech, or for a single short word.
            if record.text or not record.caption:
                with warnings.catch_warnings(record=True) as too_short:
                    warnings.simplefilter("always")
                    clarity = float(stoi(real.numpy(), ours.numpy(), MEL_RATE))
                clarities += [] if too_short else [clarity]
        row.mel_distance, row.si_sdr = fmean(mels), fmean(ratios)
        row.stoi = fmean(clarities) if clarities else None
        row.error_rate = self.error_rate(made)

    def error_rate(self, clips: list[Audio]) -> float | None:
        if self._whisper is None:
            return None
        rate = ErrorRate()
        spoken = [
            (record, clip) for record, clip in zip(self.records, clips, strict=True) if record.text
        ]
        heard = heard_in(self._whisper, [c for _, c in spoken], [r.language for r, _ in spoken])
        for (record, _), text in zip(spoken, heard, strict=True):
            rate.update([text or ""], [record.text or ""], record.language)
        return float(rate.compute())


@torch.no_grad()
def _measure(
    name: str, codec: Codec, depths: list[int], judge: _Judge
) -> Iterator[tuple[Row, list[Audio]]]:
    inputs = [audio.resampled(codec.sample_rate).waveform for audio in judge.originals]
    seconds = sum(audio.seconds for audio in judge.originals)

    def encode(clip: torch.Tensor) -> torch.Tensor:
        return codec.encode(codec.whole_frames(clip)[None].to(codec.device))

    # The first call of many codecs prepares their weights.
    codec.decode(encode(inputs[0]))
    start = time.perf_counter()
    codes = [encode(clip).cpu() for clip in inputs]
    encode_speed = seconds / (time.perf_counter() - start)
    use = CodebookUse(codec.num_codebooks, codec.codebook_size)(torch.cat(codes, 1))
    for depth in depths:
        start = time.perf_counter()
        sounds = [codec.decode(own[..., :depth].to(codec.device))[0].cpu() for own in codes]
        row = Row(name, depth, codec.frame_rate * depth * math.log2(codec.codebook_size))
        row.encode_speed, row.decode_speed = encode_speed, seconds / (time.perf_counter() - start)
        row.perplexity, row.used = (float(use[kind][depth - 1]) for kind in ("perplexity", "used"))
        made = [
            Audio(s[: len(clip)], codec.sample_rate) for s, clip in zip(sounds, inputs, strict=True)
        ]
        judge.score(row, made)
        yield row, made


def _write(
    folder: Path, rows: list[Row], takes: list[list[Audio]], clips: list[tuple[Record, Audio]]
) -> None:
    players = []
    for number, (row, made) in enumerate(zip(rows, takes, strict=True)):
        paths = [f"clips/{number:02}-{place}.wav" for place in range(len(made))]
        for path, audio in zip(paths, made, strict=True):
            audio.save(folder / path)
        players.append([*row.cells()[:2], *map(pages.player, paths)])
    seconds = sum(audio.seconds for _, audio in clips)
    figures = {"clips": len(clips), "seconds": seconds, "rows": [asdict(row) for row in rows]}
    (folder / "metrics.json").write_text(json.dumps(figures, indent=2) + "\n")
    headings = [heading for heading, _ in COLUMNS.values()]
    names = [Path(record.audio).name for record, _ in clips[:CLIPS_TO_HEAR]]
    note = (
        f"{len(clips)} levelled clips, {seconds:.0f} s. Perplexity and use are the last codebook's."
    )
    parts = [pages.paragraph(note), pages.table(headings, [row.cells() for row in rows])]
    parts.append(pages.table([*headings[:2], *names], players))
    (folder / "report.html").write_text(pages.page("Codecs compared", parts), "utf-8")
