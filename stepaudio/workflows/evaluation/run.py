"""Takes each model through every measure, and writes the report."""

from dataclasses import dataclass, field
from pathlib import Path

from stepaudio.backbones import Backbone
from stepaudio.devices import choose_device
from stepaudio.errors import ConfigError, DataError, StepAudioError
from stepaudio.files import atomic, require_vacant
from stepaudio.generation import StepAudio
from stepaudio.generation.clips import Clips
from stepaudio.generation.precision import choose_precision
from stepaudio.generation.requests import Options, check_options
from stepaudio.hub import require_published
from stepaudio.model import Model, load_model
from stepaudio.model.folder import require_model
from stepaudio.registry import build
from stepaudio.workflows.evaluation.cases import Case, cases_of
from stepaudio.workflows.evaluation.findings import Findings
from stepaudio.workflows.evaluation.instructions import measure_instructions
from stepaudio.workflows.evaluation.likelihoods import measure_choices, measure_perplexity, scoring
from stepaudio.workflows.evaluation.listening import measure_listening
from stepaudio.workflows.evaluation.materials import Materials
from stepaudio.workflows.evaluation.panel import Panel
from stepaudio.workflows.evaluation.report import Report
from stepaudio.workflows.evaluation.speaking import Audition


@dataclass
class Evaluation:
    """The same materials, judges and seeds for any number of models.

    Args:
        options: As for `StepAudio.generate`, for every clip.
        language: That of whatever names none; by default the recogniser finds out.
        baselines: Also measure the original LLM, and the recordings through the codec.
        original: The LLM to compare text skill with; by default the one that the model names.
    """

    materials: Materials
    panel: Panel = field(default_factory=Panel)
    options: Options = field(default_factory=Options)
    language: str | None = None
    baselines: bool = True
    original: str | None = None
    seed: int = 0
    precision: str = "auto"
    device: str | None = None
    trust_code: bool = False

    def __post_init__(self) -> None:
        check_options(self.options)
        choose_precision(self.precision, choose_device(self.device))
        if self.original:
            require_published(self.original, "the original LLM")

    def run(self, model: str | Path, out: str | Path, against: str | Path | None = None) -> Report:
        """Write `metrics.json`, `report.html` and every clip to the new folder `out`."""
        require_vacant(out := Path(out), "Choose another --out.")
        sources = {"model": model} | ({} if against is None else {"against": against})
        for source in sources.values():
            require_model(source)
        systems: dict[str, Findings] = {name: Findings() for name in sources}
        with atomic(out) as draft:
            draft.mkdir()
            for name, source in sources.items():
                self._measure(source, Audition(systems[name], self.panel, draft, name), systems)
            if not any(map(len, systems["model"].figures.values())):
                reasons = " ".join(systems["model"].not_measured.values())
                raise DataError(
                    f"Nothing could be measured. {reasons or 'Give records `text` or a `caption`.'}"
                )
            report = Report(systems, {n: str(s) for n, s in sources.items()}, self.panel.specs())
            report.write(draft)
        return report

    def _measure(
        self, source: str | Path, audition: Audition, systems: dict[str, Findings]
    ) -> None:
        findings, materials = audition.findings, self.materials
        with_baselines = self.baselines and audition.folder == "model"
        network, codec = load_model(source, trust_code=self.trust_code)
        if materials.documents or materials.questions:
            self._measure_text(findings, network.to(choose_device(self.device)), Clips(codec))
            if with_baselines and findings.figures.keys() & {"text/perplexity", "text/accuracy"}:
                self._measure_original(systems, network)
        if not (materials.recordings or materials.prompts or materials.instructed):
            return
        model = StepAudio(network, codec, self.device, self.precision, consume=True)
        cases = list(cases_of(materials.recordings, model.profile, self.language))
        if any(recording.lost_words for recording in materials.recordings):
            findings.not_measured["long speech"] = "Texts cannot be cut. Use clips of up to 30 s."
        cases += [Case(f"prompt-{n:05}", p, self.language) for n, p in enumerate(materials.prompts)]
        audition.measure(model, cases, self.seed, self.options)
        if materials.instructed:
            instructed = materials.instructed
            measure_instructions(audition, model, instructed, self.seed, self.options)
        measure_listening(findings, model, materials.recordings)
        if with_baselines and materials.recordings and "speech/word_error_rate" in findings.figures:
            real = systems["recordings"] = Findings()
            Audition(real, self.panel, audition.out, "recordings").measure_recordings(codec, cases)

    def _measure_text(self, findings: Findings, network: Model, clips: Clips | None) -> None:
        if not network.backbone.has_text_head:
            findings.not_measured["text"] = "This model has no text head."
            return
        with scoring(network.eval(), self.precision):
            measure_perplexity(findings, network, self.materials.documents)
            measure_choices(findings, network, self.materials.questions, None)
            if clips:
                measure_choices(findings, network, self.materials.questions, clips)

    def _measure_original(self, systems: dict[str, Findings], network: Model) -> None:
        """Text touches the backbone alone, so the original can stand in for it."""
        trained, missing = network.backbone, systems["model"].not_measured
        if (name := self.original or trained.origin) is None:
            missing["original LLM"] = "The model names none. If it has one, give --original."
            return
        try:
            original = build(Backbone, {"name": "transformers", "pretrained": name})
        except StepAudioError as error:
            if self.original:
                raise
            missing["original LLM"] = str(error)
            return
        vocabulary = original.tokenizer().backend.get_vocab()
        if (
            original.width != trained.width
            or vocabulary != network.layout.tokenizer.backend.get_vocab()
        ):
            raise ConfigError(f"The model was not made from {name}. Check --original.")
        network.backbone = original.to(network.device)
        self._measure_text(systems.setdefault("original", Findings()), network, None)
        network.backbone = trained
