"""Measuring what a model says and sounds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from stepaudio.audio import Audio
from stepaudio.codecs import Codec
from stepaudio.data.manifest import Record
from stepaudio.generation import StepAudio
from stepaudio.generation.clips import Clips
from stepaudio.generation.requests import Options
from stepaudio.judges import Verdicts, heard_in
from stepaudio.metrics.words import spelt_alike
from stepaudio.workflows.evaluation.cases import Case
from stepaudio.workflows.evaluation.findings import Findings
from stepaudio.workflows.evaluation.panel import Panel

CASES_AT_ONCE = 32

Takes = list[tuple[Case, Audio]]


@dataclass
class Audition:
    """Makes takes, keeps them under `out / folder`, and has them judged."""

    findings: Findings
    panel: Panel
    out: Path
    folder: str

    def __post_init__(self) -> None:
        self.verdicts = Verdicts()

    def perform(
        self, model: StepAudio, cases: Sequence[Case], seed: int, options: Options
    ) -> Takes:
        """Case number `i` takes `seed + i`, whatever the model refuses."""
        jobs = []
        for number, case in enumerate(cases, seed):
            own: Options = {"voice": case.voice, "max_seconds": case.max_seconds} | options
            with self.findings.unless_refused("speech" if case.prompt.words else "sound"):
                request = model.sound_request(case.prompt, seed=number, **own)
                jobs.append((case, model.loop.submit(request)))
        takes = [(case, model.sound_of(job)) for case, job in jobs]
        for case, take in takes:
            if case.must_end:
                self.findings.add("generation/unfinished", case.name, [take.finish_reason != "end"])
        self._keep(takes)
        return takes

    def measure(self, model: StepAudio, cases: Sequence[Case], seed: int, options: Options) -> None:
        with tqdm(
            desc="Generating and judging", total=len(cases), unit="clip", disable=not cases
        ) as bar:
            for start in range(0, len(cases), CASES_AT_ONCE):
                part = cases[start : start + CASES_AT_ONCE]
                takes = self.perform(model, part, seed + start, options)
                self._words(takes)
                self._voices([(case, take) for case, take in takes if case.speaker])
                self._sounds([(case, take) for case, take in takes if not case.prompt.words])
                bar.update(len(part))

    @torch.inference_mode()
    def measure_recordings(self, codec: Codec, cases: Sequence[Case]) -> None:
        """The real clips through the codec: the best that a model of them can hope for."""
        spoken = [(case, case.real) for case in cases if case.real and case.prompt.words]
        clips = Clips(codec)
        for start in tqdm(range(0, len(spoken), CASES_AT_ONCE), "Judging the recordings", delay=2):
            takes = []
            for case, real in spoken[start : start + CASES_AT_ONCE]:
                waveform = codec.decode(clips.encode(real)[None].to(codec.device))[0].float().cpu()
                takes.append((case, Audio(waveform, codec.sample_rate)))
            self._words(takes, remarks=False)

    def path_of(self, case: Case) -> str:
        return f"{self.folder}/{case.name}.wav"

    def _keep(self, takes: Takes) -> None:
        for case, take in takes:
            take.save(self.out / self.path_of(case))
            record = Record(f"{case.name}.wav", text=case.prompt.words or None)
            known = {"prompt": str(case.prompt), "speaker": case.speaker, "language": case.language}
            with (self.out / self.folder / "manifest.jsonl").open("a", encoding="utf-8") as file:
                print(replace(record, **known).to_json(), file=file)  # type: ignore[arg-type]

    def _words(self, takes: Takes, remarks: bool = True) -> None:
        takes = [(case, take) for case, take in takes if spelt_alike(case.prompt.words)]
        if not (recogniser := self.seated("recogniser", "speech", takes)):
            return

        def hear(some: Sequence[tuple[Case, Audio]]) -> list[str | None]:
            return heard_in(recogniser, [t for _, t in some], [case.language for case, _ in some])

        for (case, _), heard in zip(takes, self.verdicts(hear, takes), strict=True):
            said = case.prompt.words
            rate = self.findings.add_transcript("speech", case.name, heard, said, case.language)
            if rate and remarks:
                self.findings.remark("Speech", rate, self.path_of(case), str(case.prompt), heard)

    def _voices(self, takes: Takes) -> None:
        if not (judge := self.seated("speaker_judge", "speaker similarity", takes)):
            return
        for case, take in takes:
            if vectors := self._embedded(judge, "speech/speaker_similarity", take, case.real):
                self.findings.add("speech/speaker_similarity", case.name, *vectors)

    def _sounds(self, takes: Takes) -> None:
        if not (judge := self.seated("sound_judge", "sound", takes)):
            return
        for case, take in takes:
            if vectors := self._embedded(judge, "sound/caption_similarity", take, case.real):
                wanted = judge.embed_text(case.caption)[None]
                fit = self.findings.add("sound/caption_similarity", case.name, vectors[0], wanted)
                found = f"similarity {fit:.2f}"
                self.findings.remark("Sound", -fit, self.path_of(case), str(case.prompt), found)
                if case.real:
                    self.findings.add("sound/frechet_distance", case.name, *vectors)

    def _embedded(self, judge: Any, figure: str, *clips: Audio | None) -> list[torch.Tensor]:
        """[1, width] for each clip that there is; nothing if the judge fails on one."""
        given = [clip for clip in clips if clip is not None]
        vectors = self.verdicts(lambda some: [judge.embed(clip)[None] for clip in some], given)
        good = [vector for vector in vectors if vector is not None and vector.isfinite().all()]
        if len(good) == len(given):
            return good
        self.findings.figure(figure).failed += 1
        return []

    def seated(self, seat: str, part: str, takes: Takes) -> Any:
        if takes and self.panel[seat] is None:
            self.findings.not_measured[part] = self.panel.absent[seat]
        return self.panel[seat] if takes else None
