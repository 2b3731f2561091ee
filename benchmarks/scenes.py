"""Score a model of composed digits and sounds, on prompts that it never saw.

`held-out` prints the strings for `stepaudio compose --exclude`. `measure` prints JSON: each
figure with its 95% interval, for each guidance. With `--real`, it scores scenes of real validation
clips through the model's codec instead, which gives each method's ceiling.

A dialogue is right only if both voices are named correctly, each in its half. A scene in which
the judge finds no sound, or no speech, is wrong on class and side alike.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from transformers import logging

from scene_check.cases import Cases, held_out
from scene_check.listeners import SoundJudge, SpeechJudge
from scene_check.performers import ModelPerformer, RealPerformer
from scene_check.scores import Figure, share, word_error_rate
from stepaudio import StepAudio
from stepaudio.codecs import load_codec
from stepaudio.data.compose import Library, Options, Scene, Sound
from stepaudio.data.sources import open_source

CLIPS_PER_REFERENCE = 10


@dataclass
class Check:
    """The same cases for every performer, and the judges that score them."""

    speech: SpeechJudge
    sound: SoundJudge
    validation: Library
    clips: int
    seed: int

    def of_model(self, performer: ModelPerformer) -> dict[str, Figure]:
        figures = self.of_scenes(performer) | {"voice_by_reference": self._cloning(performer)}
        return figures | {"ended": share([t.finish_reason == "end" for t in performer.takes])}

    def of_classifier(self, performer: RealPerformer) -> dict[str, Figure]:
        """Its accuracy on one excerpt of each validation sound."""
        seconds = float(np.mean(Options().cue_seconds))
        sounds = [Sound(clip, seconds) for clip in self.validation.sounds]
        heard = map(self.sound.caption, performer.perform([Scene((s,)) for s in sounds]))
        right = [caption == sound.caption for sound, caption in zip(sounds, heard, strict=True)]
        return {"sound_classifier": share(right)}

    def of_scenes(self, performer: ModelPerformer | RealPerformer) -> dict[str, Figure]:
        return self._strings(performer) | self._dialogues(performer) | self._cues(performer)

    def _strings(self, performer: ModelPerformer | RealPerformer) -> dict[str, Figure]:
        scenes = self._cases().strings(self.clips)
        takes = performer.perform(scenes)
        names = np.array([scene.turns[0].name for scene in scenes])
        said, heard = np.array([s.text for s in scenes]), np.array([*map(self.speech.words, takes)])
        distinct = len({take.pcm() for take in takes})
        return {
            "word_error_rate": word_error_rate(said, heard),
            **{
                f"word_error_rate {name}": word_error_rate(
                    said[names == name], heard[names == name]
                )
                for name in np.unique(names)
            },
            "voice_by_name": share(list(names == [self.speech.speaker(take) for take in takes])),
            "false_cues": share([self.sound.cue(take) is not None for take in takes]),
            "distinct": share([n < distinct for n in range(len(takes))]),
        }

    def _cloning(self, performer: ModelPerformer) -> Figure:
        cases, right = self._cases(), []
        scenes = cases.strings(self.clips)
        for speaker in cases.speakers:
            own = [scene for scene in scenes if scene.turns[0].name == speaker]
            for start in range(0, len(own), CLIPS_PER_REFERENCE):
                voice = cases.reference(speaker).render(cases.random)
                takes = performer.perform(own[start : start + CLIPS_PER_REFERENCE], voice)
                right += [self.speech.speaker(take) == speaker for take in takes]
        return share(right)

    def _dialogues(self, performer: ModelPerformer | RealPerformer) -> dict[str, Figure]:
        scenes = self._cases().dialogues(self.clips)
        right = [
            self.speech.two_speakers(take) == [turn.name for turn in scene.turns]
            for scene, take in zip(scenes, performer.perform(scenes), strict=True)
        ]
        return {"speaker_order": share(right)}

    def _cues(self, performer: ModelPerformer | RealPerformer) -> dict[str, Figure]:
        scenes, classes, sides = self._cases().cues(self.clips), [], []
        for scene, take in zip(scenes, performer.perform(scenes), strict=True):
            (asked,) = (part for part in scene.parts if isinstance(part, Sound))
            heard = self.sound.cue(take)
            classes.append(heard is not None and heard.caption == asked.caption)
            sides.append(heard is not None and heard.before_speech == (scene.parts[0] is asked))
        return {"cue_class": share(classes), "cue_side": share(sides)}

    def _cases(self) -> Cases:
        return Cases(self.validation, np.random.default_rng(self.seed))


def measure(args: argparse.Namespace) -> dict[str, dict[str, Figure]]:
    real = RealPerformer(load_codec(args.model), np.random.default_rng(args.seed))
    with TemporaryFile() as train_scratch, TemporaryFile() as validation_scratch:
        train = Library([*map(open_source, _manifests(args.data, "train"))], train_scratch)
        held = [*map(open_source, _manifests(args.data, "validation"))]
        validation = Library(held, validation_scratch)
        judges = SpeechJudge(args.judge, train), SoundJudge(train, real)
        check = Check(*judges, validation, args.clips, args.seed)
        figures = {"real": check.of_classifier(real)}
        if args.real:
            figures["real"] |= check.of_scenes(real)
            return figures
        model = StepAudio.from_pretrained(args.model, precision=args.precision)
        for guidance in args.guidance:
            performer = ModelPerformer(model, guidance, args.seed)
            figures[f"guidance {guidance:g}"] = check.of_model(performer)
        return figures


def _manifests(data: Path, split: str) -> list[Path]:
    return [data / corpus / f"{split}.jsonl" for corpus in ("digits", "sounds")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("held-out")
    options = commands.add_parser("measure")
    options.add_argument("model", help="a model folder; with --real, a codec's name will do")
    options.add_argument("--data", type=Path, required=True, help="holds digits/ and sounds/")
    options.add_argument("--judge", type=Path, required=True, help="the digit judge's script")
    options.add_argument("--guidance", type=float, nargs="+", default=[1.0])
    options.add_argument("--real", action="store_true", help="score real clips, not the model")
    options.add_argument("--clips", type=int, default=300, help="for each figure")
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--precision", default="auto")
    args = parser.parse_args()
    if args.command == "held-out":
        print(*map(" ".join, held_out()), sep="\n")
    else:
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        print(json.dumps(measure(args)))


if __name__ == "__main__":
    main()
