"""Measuring what a model hears."""

from collections.abc import Callable, Iterator, Sequence

from tqdm.auto import tqdm

from stepaudio.data.manifest import Record
from stepaudio.data.samples import Recording
from stepaudio.generation import StepAudio
from stepaudio.layouts.questions import translation_question
from stepaudio.metrics.words import spelt_alike
from stepaudio.workflows.evaluation.findings import Findings

CLIPS_AT_ONCE = 64


def measure_listening(
    findings: Findings, model: StepAudio, recordings: Sequence[Recording]
) -> None:
    def answers(
        skill: str, right: Callable[[Record], str | None], ask: Callable[[Record], str | None]
    ) -> Iterator[tuple[int, Record, str, str]]:
        """Each record that has a `right` answer: its number, itself, the answer and the model's."""
        items = [(n, r, text) for n, r in enumerate(recordings) if (text := right(r.record))]
        for start in tqdm(range(0, len(items), CLIPS_AT_ONCE), skill.capitalize(), delay=2):
            jobs = []
            for number, recording, text in items[start : start + CLIPS_AT_ONCE]:
                with findings.unless_refused(skill):
                    request = model.text_request(recording.audio, skill, ask(recording.record))
                    jobs.append((number, recording.record, text, model.text_loop.submit(request)))
            for number, record, text, job in jobs:
                model.text_loop.wait(job)
                yield number, record, text, model.text_of(job).strip()

    for number, record, said, heard in answers("recognition", _words, lambda _: None):
        if rate := findings.add_transcript("recognition", number, heard, said, record.language):
            findings.remark("Recognition", rate, recordings[number].audio, said, heard)
    for number, _, right, written in answers(
        "translation",
        lambda r: r.translation,
        lambda r: translation_question(r.translation_language),
    ):
        findings.add("translation/bleu", number, [written], [right])
    for number, _, right, written in answers(
        "questions", lambda r: r.question and r.answer, lambda r: r.question
    ):
        findings.add("questions/accuracy", number, [spelt_alike(written) == spelt_alike(right)])


def _words(record: Record) -> str | None:
    return record.text if spelt_alike(record.text or "") else None
