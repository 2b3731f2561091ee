import os
import subprocess
import sys

from helpers import free_port

from stepaudio.backbones.transformers import TransformersBackbone
from stepaudio.codecs import load_codec

LLM = "EleutherAI/pythia-14m"
SCRIPT = f"""
import time
time.sleep = lambda _: exit("It waited to try the hub again.")
from stepaudio.backbones.transformers import TransformersBackbone
from stepaudio.codecs import load_codec
print(TransformersBackbone({LLM!r}).tokenizer().size, load_codec("mimi").fingerprint)
"""


def test_cached_models_load_at_once_when_the_hub_is_out_of_reach():
    expected = f"{TransformersBackbone(LLM).tokenizer().size} {load_codec('mimi').fingerprint}\n"
    closed = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "NO_PROXY": "127.0.0.1"}
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=os.environ | closed, capture_output=True, text=True
    )
    assert run.stdout == expected, run.stderr
