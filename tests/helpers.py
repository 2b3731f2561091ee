"""Tiny real components that the tests share."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import torch
import yaml
from safetensors.torch import load_file

from stepaudio.layouts import Batch
from stepaudio.model import Model
from stepaudio.prompt import Prompt
from stepaudio.workflows.fit import fit
from stepaudio.workflows.recipes import find_recipe

SPEAKERS = ("ann", "bob")
NOTES = ("do", "re", "mi", "fa")

SHAPE = {
    "vocab_size": 257,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
PREDICTOR = {"name": "depth", "layers": 2, "width": 40, "feed_forward": 56, "heads": 2}


def backbone_spec(model_type="llama", **options):
    return {"name": "transformers", "architecture": {"model_type": model_type} | SHAPE | options}


def small_model(codec, backbone=None, disturb=0.05, **components):
    """A model whose widths all differ. Disturbed, no layer of it is zero."""
    torch.manual_seed(0)
    components = {"predictor": PREDICTOR} | components
    model = Model.assemble(codec, backbone or backbone_spec(), **components)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(disturb * torch.randn_like(parameter))
    return model


def random_codes(layout, frames, seed=0):
    seeded = torch.Generator().manual_seed(seed)
    return torch.randint(layout.codebook_size, (frames, layout.num_codebooks), generator=seeded)


def mixed_examples(layout):
    return [
        layout.speak(Prompt.parse("SCRIPT: <ann> do"), random_codes(layout, 5)),
        layout.document(range(30, 70)),
        layout.listen(random_codes(layout, 9, seed=1), None, "re"),
        layout.speak(Prompt.parse("SCRIPT: [rain]"), random_codes(layout, 3, seed=2)),
    ]


@torch.no_grad()
def forced_logits(model, example):
    """For each position, the logits of the next one's marker or `c0`, and of its other codes."""
    states = model(Batch.pack([example]))[0, :-1]
    return model.output_rows(states), model.predictor(states, example.codes[1:])


@torch.no_grad()
def text_logits(backbone):
    ids = torch.arange(20)[None]
    return backbone.text_logits(backbone.eval()(backbone.embed(ids), ids, torch.zeros_like(ids)))


def hum(seed, rate=8000):
    """A few tenths of a second of tones that differ with `seed`."""
    seeded = torch.Generator().manual_seed(seed)
    time = torch.arange(int(rate * (0.3 + 0.04 * (seed % 7)))) / rate
    pitches = 100 + 3500 * torch.rand(3, 1, generator=seeded)
    return 0.2 * torch.sin(2 * torch.pi * pitches * (time + 0.3 * time**2)).sum(0)


def tiny_arguments(store, run, *options):
    arguments = ["--config", "tiny", "--data.train", store, "--trainer.default_root_dir", run]
    exact = ["--trainer.precision", "32-true", "--trainer.accelerator", "cpu"]
    return [str(word) for word in (*arguments, *exact, *options)]


def tiny_fit(store, run, *options):
    return fit(tiny_arguments(store, run, *options))


def edited_recipe(folder, change, name="tiny"):
    recipe = yaml.safe_load(find_recipe(name).read_text())
    change(recipe)
    (folder / "edited.yaml").write_text(yaml.safe_dump(recipe))
    return folder / "edited.yaml"


def weights(run):
    return load_file(run / "model" / "model.safetensors")


def assert_nearly_equal(run, other, tolerance=2e-3):
    # Adam magnifies rounding where a gradient is near zero, so compare whole tensors.
    for (name, ours), theirs in zip(weights(run).items(), weights(other).values(), strict=True):
        assert (ours - theirs).norm() <= tolerance * theirs.norm() + 1e-6, name


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launch(ranks, runs, listed):
    """Make each run on `ranks` processes, and return every rank's errors."""
    listed.write_text(json.dumps(dict(enumerate(runs))))
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    script = Path(__file__).with_name("ranks.py")
    subprocess.run([*torchrun, script, listed], check=True, timeout=600)
    return [[*json.loads(Path(f"{listed}.{n}").read_text()).values()] for n in range(ranks)]
