"""The figures that need no peer."""

import tempfile
from pathlib import Path

import torch
import yaml

from generation import SHAPES, backbone_config
from stepaudio.allocator import release_freed_memory
from stepaudio.codecs.toy import ToyCodec
from stepaudio.data.store import TokenStore
from stepaudio.layouts import Batch
from stepaudio.model import Model, compute_losses
from stepaudio.workflows.fit import fit
from train_race.ours import Stopwatch, recipe_for
from train_race.terms import UNTIMED_STEPS, Terms, peak_megabytes

SMOOTHING = (0.1, 0.3, 1, 3, 10)


def frequency_table(train: str, validation: str) -> dict:
    """The validation loss of each code's share of the training frames, at its best smoothing."""
    stores = TokenStore(train), TokenStore(validation)
    seen, held_out = (torch.cat([s.codes(n) for n in range(len(s))]).T for s in stores)
    size = stores[0].geometry["codebook_size"]
    counts = torch.stack([codes.bincount(minlength=size) for codes in seen])
    tables = ((counts + extra) / (counts + extra).sum(1, keepdim=True) for extra in SMOOTHING)
    loss = min(float(-table.gather(1, held_out).log().sum(0).mean()) for table in tables)
    return {"loss": round(loss, 2), "frames": held_out.shape[1]}


def loss_memory(vocabulary: int = 150_000, positions: int = 4096) -> dict:
    """How far both passes raise the peak, with no blocks: the head's gradient is included."""
    architecture = {"model_type": "llama", "vocab_size": vocabulary} | backbone_config("reference")
    architecture |= {"num_hidden_layers": 0}
    model = Model.assemble(ToyCodec(), {"name": "transformers", "architecture": architecture})
    model.backbone.lm.get_input_embeddings().requires_grad_(False)
    ids = torch.randint(vocabulary, (positions + 1,)).tolist()
    release_freed_memory()
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_megabytes()
    with torch.autocast("cpu"):
        compute_losses(model, Batch.pack([model.layout.document(ids)])).token.mean().backward()
    return {
        "added_mb": peak_megabytes() - before,
        "of_which_gradient_mb": vocabulary * 576 * 4 >> 20,
    }


def utilisation(
    terms: Terms, shape: str, length: int, teraflops: float, options: list[str]
) -> dict:
    """Train a random model on half speech and half text, in rows of `length` positions."""
    _, _, vocabulary, depth = SHAPES[shape]
    architecture = {"model_type": "qwen3", "vocab_size": vocabulary, "tie_word_embeddings": True}
    architecture |= backbone_config(shape) | {"max_position_embeddings": length}
    recipe = recipe_for(terms)
    recipe["model"]["init_args"] |= {
        "backbone": {"name": "transformers", "architecture": architecture},
        "predictor": dict(zip(("layers", "width", "feed_forward", "heads"), depth, strict=True))
        | {"name": "depth"},
    }
    recipe["data"]["curriculum"][0] |= {"mixture": {"speech": 1, "text": 1}, "length": length}
    recipe["trainer"]["accelerator"] = "auto"
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder)
        (run / "recipe.yaml").write_text(yaml.safe_dump(recipe))
        # One byte is one token, so each document fills a row.
        (run / "text.txt").write_text(("x" * (length - 1) + "\n") * 8)
        paths = ["--config", run / "recipe.yaml", "--data.text", run / "text.txt"]
        trainer = fit([*map(str, paths), "--trainer.default_root_dir", folder, *options])
    (stopwatch,) = (callback for callback in trainer.callbacks if isinstance(callback, Stopwatch))
    timed = stopwatch.outcome.steps[UNTIMED_STEPS:]
    seconds, frames = map(sum, zip(*timed, strict=True))
    tokens, model = (
        len(timed) * terms.tokens_per_step / trainer.world_size,
        trainer.lightning_module.model,
    )
    sizes = [
        sum(p.numel() for b in part.blocks() for p in b.parameters())
        for part in (model.backbone, model.predictor)
    ]
    width, layers = model.backbone.width, len(model.backbone.blocks())
    # Each text position attends, on average, to half a row. Speech is too short to count.
    per_token = sizes[0] + width * vocabulary + layers * width * length / 2
    per_frame = model.layout.num_codebooks * (sizes[1] + depth[1] * model.layout.table_size)
    flops = 6 * (tokens * per_token + frames * terms.predictor_share * per_frame)
    on_gpu = trainer.strategy.root_device.type == "cuda"
    return {
        "tokens_per_s_per_device": round(tokens / seconds),
        "model_flops_utilisation": round(flops / seconds / teraflops / 1e12, 3),
        "peak_mb": torch.cuda.max_memory_reserved() >> 20 if on_gpu else peak_megabytes(),
    }
