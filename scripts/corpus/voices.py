"""Piper's public-domain voices."""

import json
from dataclasses import dataclass
from pathlib import Path

import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from piper import PiperVoice
from piper.config import PiperConfig

from stepaudio.data.manifest import Record

VOICE_REPO = "rhasspy/piper-voices"


@dataclass(frozen=True)
class Voice:
    name: str
    description: str
    model: str

    def load(self) -> PiperVoice:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(hf_hub_download(VOICE_REPO, self.model), options)
        config = Path(hf_hub_download(VOICE_REPO, f"{self.model}.json")).read_text("utf-8")
        return PiperVoice(session, PiperConfig.from_dict(json.loads(config)))

    def record(self, audio: str, text: str) -> Record:
        return Record(audio, text=text, speaker=self.name, voice=self.description, language="en")


LINDA = Voice("linda", "an American woman", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
JOHN = Voice("john", "an American man", "en/en_US/john/medium/en_US-john-medium.onnx")
CORI = Voice("cori", "a British woman", "en/en_GB/cori/high/en_GB-cori-high.onnx")
