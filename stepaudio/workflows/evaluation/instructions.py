"""InstructTTSEval (Huang et al., arXiv 2506.16381): does speech follow an instruction?"""

import json
from collections.abc import Sequence

from tqdm.auto import tqdm

from stepaudio.audio import Audio
from stepaudio.generation import StepAudio
from stepaudio.generation.requests import Options
from stepaudio.judges.questions import fit_question, verdict_in
from stepaudio.prompt import Prompt, Role, Words
from stepaudio.workflows.evaluation.cases import Case
from stepaudio.workflows.evaluation.materials import Instructed
from stepaudio.workflows.evaluation.speaking import CASES_AT_ONCE, Audition, Takes


def measure_instructions(
    audition: Audition, model: StepAudio, items: Sequence[Instructed], seed: int, options: Options
) -> None:
    """Also writes the benchmark's own file, for its authors' script to judge."""
    cases = [
        Case(f"{kind}-{number:05}", Prompt((Words(item.text),), (Role(None, instruction),)))
        for number, item in enumerate(items)
        for kind, instruction in item.instructions.items()
    ]
    rows: list[dict] = [
        {"id": item.id or str(n), "text": item.text} for n, item in enumerate(items)
    ]
    for start in tqdm(range(0, len(cases), CASES_AT_ONCE), "Following instructions", delay=2):
        takes = audition.perform(model, cases[start : start + CASES_AT_ONCE], seed + start, options)
        for case, _ in takes:
            kind, number = case.name.split("-")
            made = {"instruction": _instruction(case), "gen_path": audition.path_of(case)}
            rows[int(number)][kind] = made
        _judge(audition, takes)
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    (audition.out / f"{audition.folder}-instructions.jsonl").write_text(lines, "utf-8")


def _judge(audition: Audition, takes: Takes) -> None:
    if not (judge := audition.seated("judge", "instructions", takes)):
        return
    questions: list[tuple[str, Audio | None] | None]
    if judge.hears:
        questions = [(fit_question(_instruction(case)), take) for case, take in takes]
    elif captioner := audition.seated("captioner", "instructions", takes):
        captions = audition.verdicts(captioner.caption, [take for _, take in takes])
        questions = [
            (fit_question(_instruction(case), caption), None) if caption else None
            for (case, _), caption in zip(takes, captions, strict=True)
        ]
    else:
        return
    answers = iter(audition.verdicts(judge.answer, list(filter(None, questions))))
    findings = audition.findings
    for (case, _), question in zip(takes, questions, strict=True):
        kind, verdict = case.name.split("-")[0], verdict_in(question and next(answers))
        if verdict is None:
            for name in (kind, "score"):
                findings.figure(f"instructions/{name}").failed += 1
            continue
        findings.add(f"instructions/{kind}", case.name, [verdict])
        findings.add("instructions/score", case.name, kind, [verdict])
        if not verdict:
            findings.remark(
                "Instructions", 1, audition.path_of(case), str(case.prompt), "not followed"
            )


def _instruction(case: Case) -> str:
    return case.prompt.roles[0].description
