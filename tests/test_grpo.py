import pytest
import torch
from helpers import assert_nearly_equal, backbone_spec, launch, small_model, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stepaudio import Prompt, StepAudio
from stepaudio.codecs.toy import ToyCodec
from stepaudio.errors import ConfigError, JudgeError, PromptError, TrainingError
from stepaudio.generation import AudioSteps, DecodeLoop, Request, for_decoding
from stepaudio.layers import Sampling
from stepaudio.model import save_model
from stepaudio.training.grpo.objective import Objective
from stepaudio.training.grpo.rollouts import Replay, Rollout
from stepaudio.workflows.fit import fit

CPU = torch.device("cpu")


def ending_model(codec, **components):
    """About one step in five closes the audio."""
    model = small_model(codec, **components)
    end = model.layout.markers.index("end")
    with torch.no_grad():
        model.output_rows.markers[end] = 0
        model.output_rows.c0.bias -= 1.5
    return model


@pytest.fixture(scope="module")
def start(tmp_path_factory, toy):
    folder = tmp_path_factory.mktemp("start") / "model"
    # GPT-2 has dropout, which must stay off.
    model = ending_model(toy, backbone=backbone_spec("gpt2"))
    model.profile.sampling = Sampling(0.7, 12, 0.9)
    save_model(model, toy, folder)
    return folder


@pytest.fixture
def arguments(start, tmp_path):
    def arguments(name, *options, words=("do", "re", "mi"), reward="judging.Scripted"):
        (prompts := tmp_path / f"{name}.txt").write_text("\n".join(words))
        given = ["--config", "grpo", "--model.init_from", start, "--data.train", prompts]
        given += ["--model.rewards", f"[{reward}]", "--model.steps", 3, "--model.groups", 3]
        given += ["--model.group_size", 6, "--model.max_seconds", 2, "--model.learning_rate", 1e-3]
        given += ["--trainer.precision", "32-true", "--trainer.accelerator", "cpu"]
        return [*map(str, (*given, "--trainer.default_root_dir", tmp_path / name, *options))]

    return arguments


def logged(run):
    logs = EventAccumulator(str(run / "logs")).Reload()
    return {tag: [event.value for event in logs.Scalars(tag)] for tag in logs.Tags()["scalars"]}


def rollouts_of(model, sampling, count=6):
    prompt = model.layout.speak(Prompt.literal("do re"))
    loop = DecodeLoop(AudioSteps(for_decoding(model, "float32")))
    jobs = loop.run(Request(prompt, sampling, seed, 4, 1, trace=True) for seed in range(count))
    return [Rollout.of(job, model.layout) for job in jobs], jobs


@pytest.mark.parametrize("codebooks", [1, 4])
@pytest.mark.parametrize("sampling", [Sampling(0.6, 8), Sampling(1.3, 0), Sampling(0.8, 20, 0.7)])
def test_training_gives_every_code_the_probability_that_it_was_drawn_with(sampling, codebooks):
    model = ending_model(ToyCodec(num_codebooks=codebooks))
    rollouts, jobs = rollouts_of(model, sampling, 24)
    assert {job.finish_reason for job in jobs} == {"end", "length"}
    replay = Replay(rollouts, sampling.temperature, CPU)
    for head, logs in zip(replay.heads, replay.log_probabilities(model), strict=True):
        torch.testing.assert_close(head.of_choices(logs), head.drawn_with, atol=1e-4, rtol=0)
    frames, ended = sum(len(j.outputs) for j in jobs), sum(j.finish_reason == "end" for j in jobs)
    assert sum(head.drawn_with.numel() for head in replay.heads) == codebooks * frames + ended


def test_a_reference_that_would_never_draw_those_codes_gives_a_finite_loss(toy):
    model, reference = ending_model(toy), small_model(toy, disturb=3)
    replay = Replay(rollouts_of(model, Sampling(0.3, 2))[0], 0.3, CPU)
    for head, logs in zip(replay.heads, replay.log_probabilities(reference), strict=True):
        assert torch.allclose((logs.exp() * head.real).sum(-1), torch.tensor(1.0))
    loss, _ = Objective(reference, 0.2, 1.0, 1.0)(model, replay)
    loss.backward()
    assert loss > 0 and all(
        p.grad.isfinite().all() for p in model.parameters() if p.grad is not None
    )


@pytest.mark.parametrize("advantage", [1.0, -1.0])
def test_clipping_stops_a_code_that_has_moved_far_enough(toy, advantage):
    def ratios_after_many_updates(clip):
        model = ending_model(toy)
        (rollout,), _ = rollouts_of(model, Sampling(1.0, 0), 1)
        rollout.advantage = advantage
        replay, objective = Replay([rollout], 1.0, CPU), Objective(None, clip, 0.0, 1.0)
        optimizer = torch.optim.SGD([model.predictor.head.bias], 0.05)
        for _ in range(30):
            optimizer.zero_grad()
            objective(model, replay)[0].backward()
            optimizer.step()
        head = replay.heads[1]
        return (head.of_choices(replay.log_probabilities(model)[1]) - head.drawn_with).exp() - 1

    held, free = (advantage * ratios_after_many_updates(clip) for clip in (0.2, 0.99))
    assert 0.2 <= held.median() < 0.3 and free.median() > 0.5


def test_the_ratio_is_one_after_every_refresh_and_the_reward_rises(arguments, start, tmp_path):
    options = ["--model.steps", 12, "--model.residual_weight", 0.1, "--model.group_size", 12]
    fit(arguments("run", *options, reward="judging.Brevity"))
    logs = logged(tmp_path / "run")
    assert logs["policy/ratio"] == pytest.approx([1] * len(logs["policy/ratio"]))
    assert max(logs["policy/gap"]) < 1e-4 and max(logs["policy/clipped"]) > 0
    assert logs["policy/kl"][0] == pytest.approx(0, abs=1e-6) and logs["policy/kl"][2] > 1e-3
    before, after = (
        sum(take.seconds for take in StepAudio.from_pretrained(model).generate(["fa"] * 30, seed=0))
        for model in (start, tmp_path / "run/model")
    )
    assert after < 0.6 * before


@pytest.mark.parametrize(
    ("word", "count"),
    [("nan", "unjudged"), ("raise", "unjudged"), ("text", "unjudged"), ("flat", "flat")],
)
def test_a_failed_or_flat_group_is_dropped_counted_and_refilled(arguments, tmp_path, word, count):
    options = ["--model.groups", 2, "--model.refills", 9, "--model.max_seconds", 20]
    fit(arguments("run", *options, words=(word, "do")))
    logs = logged(tmp_path / "run")
    assert logs["groups/kept"] == [2] * 3 and min(logs[f"groups/{count}"]) >= 1
    assert logs["samples/failed"] == [6 * groups for groups in logs["groups/unjudged"]]
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "run").values())


def test_a_failed_sample_is_not_a_zero_and_its_group_goes_on(arguments, tmp_path):
    fit(arguments("some", "--model.group_size", 16, "--model.max_seconds", 20, words=["some"]))
    logs = logged(tmp_path / "some")
    assert min(logs["samples/failed"]) > 5 and logs["groups/kept"] == [3] * 3
    # The other rewards are even on 0 to 0.7. Zeros would bring the mean down to 0.25.
    assert sum(logs["reward/mean"]) / 3 > 0.3


def test_flat_rewards_move_no_weight_and_a_dead_judge_stops_the_run(arguments, start, tmp_path):
    fit(arguments("flat", "--model.max_seconds", 20, words=["flat"]))
    assert_nearly_equal(tmp_path / "flat", start.parent, tolerance=0)
    with pytest.raises(JudgeError, match="No take"):
        fit(arguments("dead", words=["raise"]))


def test_a_resumed_run_and_two_ranks_equal_an_unbroken_one(arguments, start, tmp_path):
    words = ("do", "flat", "nan", "re", "some")
    fit(arguments("whole", words=words))
    fit(arguments("resumed", "--trainer.max_steps", 1, words=words))
    with pytest.raises(TrainingError, match=r"another data\.train"):
        fit(arguments("resumed", "--ckpt_path", "last"))
    fit(arguments("resumed", "--ckpt_path", "last", words=words))
    assert_nearly_equal(tmp_path / "resumed", tmp_path / "whole", tolerance=0)

    two = ["--trainer.devices", 2, "--trainer.callbacks", "ranks.CompareRanks"]
    runs = [
        arguments("two", *two, "--model.micro_batch_tokens", 40, words=words),
        arguments("idle", *two, "--model.groups", 1, "--trainer.callbacks", "ranks.CompareMetrics"),
    ]
    assert launch(2, runs, tmp_path / "runs.json") == [[None, None]] * 2
    assert_nearly_equal(tmp_path / "two", tmp_path / "whole")
    with pytest.raises(AssertionError):
        assert_nearly_equal(tmp_path / "whole", start.parent)


def test_a_store_gives_prompts_and_references(arguments, hummed_store, tmp_path):
    given = arguments("run", "--data.tasks", "[cloning, sound]", reward="judging.Brevity")
    given[given.index("--data.train") + 1] = str(hummed_store)
    orders = [*map(fit(given).datamodule.order, range(59))]
    assert {bool(order.references) for order in orders} == {True, False}
    assert min(logged(tmp_path / "run")["groups/kept"]) > 0


def test_a_prompt_that_cannot_run_is_refused_before_training(arguments):
    with pytest.raises(PromptError, match=r"'SCRIPT: la la.*longer than"):
        fit(arguments("run", words=["do", "la " * 400]))


def test_greedy_takes_are_refused(arguments):
    with pytest.raises(ConfigError, match="Greedy"):
        fit(arguments("run", "--model.sampling", "{temperature: 0}"))
