"""The decode loop and `StepAudio`."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest
import torch
from helpers import backbone_spec, forced_logits, hum, random_codes, small_model
from hypothesis import given, settings
from hypothesis import strategies as st

from stepaudio import Audio, Prompt, StepAudio
from stepaudio.errors import AudioError, CodecMismatchError, ConfigError, PromptError
from stepaudio.generation import AudioSteps, DecodeLoop, Request, for_decoding
from stepaudio.layers import Sampler, Sampling
from stepaudio.layouts import Reference

ONE_SECOND = {"min_seconds": 1, "max_seconds": 1}


def varied_requests(layout, count=7):
    """Requests that differ in every way: length, voice, sampling, limit and guidance."""
    samplings = [Sampling(1.0, 0), Sampling(0.7, 5), Sampling(0), Sampling(1.3, 20, 0.6)]
    voices = [[], [Reference(random_codes(layout, 9))], [Reference(random_codes(layout, 4), "do")]]
    return [
        Request(
            layout.speak(Prompt.parse("la " * (1 + 9 * n)), references=voices[n % 3]),
            samplings[n % 4],
            seed=n,
            max_steps=3 + 5 * n % 13,
            min_steps=2,
            contrast=layout.speak(Prompt()) if n % 5 == 1 else None,
            guidance=2.5,
        )
        for n in range(count)
    ]


def new_loop(model, **options):
    return DecodeLoop(AudioSteps(for_decoding(model, "float32")), **options)


@pytest.mark.parametrize("family", ["llama", "gpt2", "bloom"])
@pytest.mark.parametrize("capture", [None, lambda step: step], ids=["dynamic", "static"])
def test_a_result_does_not_depend_on_its_batch(toy, family, capture):
    model = small_model(toy, backbone_spec(family))
    requests = varied_requests(model.layout)
    alone = [new_loop(model).run([request])[0].outputs for request in requests]

    loop = new_loop(model, max_batch=5, capture=capture)
    assert [job.outputs for job in loop.run(requests)] == alone

    jobs = []
    for request in requests:
        jobs.append(loop.submit(request))
        loop.step()
    for job in jobs:
        loop.wait(job)
    assert [job.outputs for job in jobs] == alone and len(loop) == 0


def test_both_steps_compile_as_whole_graphs(model):
    graphs = []

    def count(graph, inputs):
        graphs.append(graph)
        return graph

    request = replace(varied_requests(model.layout)[3], max_steps=8, min_steps=8, trace=True)
    capture = partial(torch.compile, backend=count, fullgraph=True, dynamic=False)
    loop = new_loop(model, capture=capture)
    (compiled,), (eager,) = loop.run([request]), new_loop(model).run([request])
    assert compiled.outputs == eager.outputs and len(graphs) == 2


def test_interleaved_and_threaded_streams_equal_lone_ones(speaker):
    prompts = ["one", "number two", "a third prompt"]
    alone = [speaker.generate(p, seed=5, **ONE_SECOND).waveform for p in prompts]
    streams = [speaker.stream(p, seed=5, **ONE_SECOND) for p in prompts]
    interleaved = [Audio.join(chunks) for chunks in zip(*zip(*streams, strict=True), strict=True)]
    with ThreadPoolExecutor(3) as pool:
        threaded = list(pool.map(lambda p: speaker.generate(p, seed=5, **ONE_SECOND), prompts))
    for takes in (interleaved, threaded):
        assert all(map(torch.equal, alone, (take.waveform for take in takes)))


def test_a_stream_starts_small_and_equals_the_whole_decode(speaker, toy):
    chunks = list(speaker.stream("hi", seed=3, min_seconds=4, max_seconds=4))
    assert chunks[0].seconds <= 0.16 < chunks[1].seconds < chunks[2].seconds
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["length"]
    request = Request(speaker.layout.speak(Prompt.parse("hi")), Sampling(), 3, 50, 50)
    codes = torch.tensor(speaker.loop.run([request])[0].outputs)[None, :, 1:]
    torch.testing.assert_close(Audio.join(chunks).waveform, toy.decode(codes)[0])


def test_closing_a_stream_frees_its_row(speaker):
    stream = speaker.stream("hi", min_seconds=20)
    next(stream)
    assert len(speaker.loop) == 1
    stream.close()
    speaker.loop.step()
    assert len(speaker.loop) == 0


def test_equal_prompts_give_different_takes_and_seeds_repeat(speaker):
    first, second = speaker.generate(["hi", "hi"], seed=4, **ONE_SECOND)
    assert not torch.equal(first.waveform, second.waveform)
    assert torch.equal(second.waveform, speaker.generate("hi", seed=5, **ONE_SECOND).waveform)
    assert speaker.generate([]) == []


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_a_high_temperature_yields_only_codes(model, toy, precision):
    request = Request(model.layout.speak(Prompt.parse("hi")), Sampling(5.0, 0), 0, 150, 150)
    (job,) = StepAudio(model, toy, "cpu", precision).loop.run([request])
    outputs = torch.tensor(job.outputs)
    assert job.finish_reason == "length" and len(outputs) == 150
    assert torch.equal(outputs[:, 0], outputs[:, 1] + model.layout.first_code)
    assert outputs[:, 1:].min() == 0 and outputs[:, 1:].max() == toy.codebook_size - 1


@pytest.mark.parametrize("precision", ["bfloat16", "int8", "auto"])
@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("kernels", [True, False])
def test_low_precisions_stay_near_float32(toy, precision, rows, kernels, monkeypatch):
    if not kernels:
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    model = small_model(toy, backbone_spec("qwen2", hidden_size=64, intermediate_size=96))
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    speaker = StepAudio(model, toy, "cpu", precision)
    assert kernels or precision != "auto" or speaker.precision == "float32"
    prompt = Prompt.parse("hello")
    request = Request(model.layout.speak(prompt), Sampling(1.0, 0), 0, 10, 10, trace=True)
    job = speaker.loop.run([request] * rows)[-1]

    codes = torch.tensor(job.outputs)[:, 1:]
    _, residual = forced_logits(model, model.layout.speak(prompt, codes, ended=False))
    exact = residual[-10:].log_softmax(-1).gather(2, codes[:, 1:, None])[..., 0]
    drawn = torch.tensor([[draw.log_probability for draw in frame[1:]] for frame in job.draws])
    assert (drawn - exact).abs().max() < 0.1 * exact.std() * 2
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_trace_holds_the_set_that_each_code_was_drawn_from(model):
    request = replace(varied_requests(model.layout)[0], sampling=Sampling(0.8, 5), trace=True)
    (job,) = new_loop(model).run([request])
    for output, draws in zip(job.outputs, job.draws, strict=False):
        assert [draw.choice for draw in draws[1:]] == output[2:]
        assert all(d.support.sum() == 5 and d.support[d.choice] for d in draws)
        assert all(-10 < draw.log_probability < 0 for draw in draws)


def test_a_voice_prefix_is_read_once_and_again_after_a_refresh(model, toy):
    request, read = varied_requests(model.layout)[1], []
    request = replace(request, contrast=None, max_steps=1)

    def watched(model):
        decoder = for_decoding(model, "float32")
        step = decoder.backbone.step
        decoder.backbone.step = lambda x, view: read.append(x.shape[1]) or step(x, view)
        return AudioSteps(decoder)

    loop = DecodeLoop(watched(model))
    (cold,), (warm,) = loop.run([request]), loop.run([request])
    rest = len(request.prompt) - request.prompt.shared
    assert read == [request.prompt.shared, rest, rest] and cold.outputs == warm.outputs
    unshared = replace(request, prompt=replace(request.prompt, shared=0), max_steps=5)
    assert new_loop(model).run([unshared])[0].outputs[:1] == cold.outputs

    newer, longer = small_model(toy, disturb=0.2), replace(request, max_steps=5, min_steps=5)
    stale = loop.run([longer])[0].outputs
    loop.refresh(watched(newer))
    assert stale != loop.run([longer])[0].outputs == new_loop(newer).run([longer])[0].outputs


def test_guidance_extrapolates_from_the_contrast(model):
    layout, prompt = model.layout, Prompt.parse("hello")
    request = Request(
        layout.speak(prompt), Sampling(0), 0, 4, 4, contrast=layout.speak(Prompt()), guidance=3.0
    )
    codes = torch.tensor(new_loop(model).run([request])[0].outputs)[:, 1:]
    asked, unasked = (
        forced_logits(model, layout.speak(p, codes, ended=False)) for p in (prompt, Prompt())
    )
    first, residual = (u[-4:] + 3 * (a[-4:] - u[-4:]) for a, u in zip(asked, unasked, strict=True))
    assert torch.equal(first[:, len(layout.markers) :].argmax(-1), codes[:, 0])
    assert torch.equal(residual.argmax(-1), codes[:, 1:])


def test_a_failed_step_fails_its_jobs_and_the_loop_goes_on(speaker, monkeypatch):
    expected = speaker.generate("hi", seed=0, **ONE_SECOND).waveform
    bystander = speaker.stream("other", min_seconds=5)
    next(bystander)
    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):

        def exhausted(*_):
            raise torch.OutOfMemoryError

        patch.setattr(AudioSteps, "choose", exhausted)
        speaker.generate("hi")
    with pytest.raises(torch.OutOfMemoryError):
        next(bystander)
    assert torch.equal(speaker.generate("hi", seed=0, **ONE_SECOND).waveform, expected)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(
        st.builds(
            Sampling,
            st.sampled_from([0, 0.3, 1.0, 5.0]),
            st.sampled_from([0, 1, 3, 99]),
            st.sampled_from([0.01, 0.5, 0.9, 1.0]),
        ),
        min_size=1,
        max_size=4,
    )
)
def test_each_row_draws_from_its_own_truncated_distribution(rows):
    logits = torch.randn(len(rows), 12, generator=torch.Generator().manual_seed(len(rows)))
    sampler = Sampler.of(rows)
    candidates = sampler.candidates(logits)
    grid = [torch.full((len(rows), 1), (n + 0.5) / 200) for n in range(200)]
    drawn = torch.cat([sampler.draw(candidates, noise) for noise in grid], 1)
    for row, own, ids, logs in zip(
        rows, logits, drawn, sampler.log_probabilities(candidates, 12), strict=True
    ):
        order = own.argsort(descending=True)[: (row.top_k or 12) if row.temperature else 1]
        shares = (own[order] / (row.temperature or 1)).softmax(0)
        shares = shares * (shares.cumsum(0) - shares < row.top_p)
        expected = torch.zeros(12).index_put((order,), shares / shares.sum())
        torch.testing.assert_close(logs.exp(), expected)
        torch.testing.assert_close(ids.bincount(minlength=12) / 200, expected, atol=0.006, rtol=0)


def test_complete_continues_as_transformers_does(model, speaker):
    tokenizer, lm = model.layout.tokenizer, model.backbone.lm
    lm.set_attn_implementation("eager")
    ids = lm.generate(
        torch.tensor([tokenizer.encode("The cat")]), max_new_tokens=6, do_sample=False
    )
    expected = tokenizer.decode(ids[0, 7:].tolist())
    assert speaker.complete("The cat", max_tokens=6, temperature=0) == expected


def test_a_long_request_does_not_widen_the_cache_for_a_whole_batch(toy):
    model = small_model(toy, backbone_spec(max_position_embeddings=8192))
    loop, sizes = new_loop(model), []
    prompts = ["hi"] * 15 + ["a" * 2100] + ["hi"] * 15
    jobs = [
        loop.submit(Request(model.layout.speak(Prompt.parse(p)), Sampling(), 0, 2, 2))
        for p in prompts
    ]
    while len(loop):
        loop.step()
        sizes.append(loop._space.cache.rows * loop._space.cache.capacity)
    assert max(sizes) <= 2**15 and all(len(job.outputs) == 2 for job in jobs)


def test_a_saved_voice_equals_its_clip(speaker, tmp_path):
    Audio(hum(1), 8000).save(tmp_path / "me.wav")
    speaker.voice(tmp_path / "me.wav").save(tmp_path / "me.voice")
    clip, saved, none = (
        speaker.generate("hi", voice=voice, seed=0, **ONE_SECOND).waveform
        for voice in (tmp_path / "me.wav", tmp_path / "me.voice", None)
    )
    assert torch.equal(clip, saved) and not torch.equal(clip, none)
    with pytest.raises(CodecMismatchError, match="Make it again"):
        speaker.generate("hi", voice=replace(speaker.voice(tmp_path / "me.wav"), fingerprint="0"))


@pytest.mark.parametrize(
    ("waveform", "cause"),
    [
        (torch.zeros(0), "empty"),
        (torch.zeros(8000), "silent"),
        (torch.full((8000,), torch.nan), "NaN"),
        (hum(0).repeat(2100), "the limit is"),
    ],
)
def test_unusable_clips_are_refused(speaker, waveform, cause):
    with pytest.raises(AudioError, match=cause):
        speaker.generate("hi", voice=Audio(waveform, 8000))
    with pytest.raises(AudioError, match=cause):
        speaker.transcribe(Audio(waveform, 8000))


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"top_k": -1},
        {"top_p": 0},
        {"max_seconds": 0},
        {"max_seconds": float("inf")},
        {"min_seconds": 3, "max_seconds": 2},
        {"guidance": -1},
    ],
)
def test_bad_options_fail_at_the_call(speaker, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        speaker.stream("hi", **options)


def test_the_context_bounds_prompt_and_audio(toy):
    speaker = StepAudio(small_model(toy, backbone_spec("gpt2", max_position_embeddings=40)), toy)
    with pytest.raises(PromptError, match="the model has 40"):
        speaker.generate("a" * 50)
    audio = speaker.generate("a" * 33, seed=0, min_seconds=0.3)
    assert audio.finish_reason == "length" and audio.seconds == pytest.approx(4 * 0.08)


def test_a_model_refuses_what_it_never_learnt(speaker):
    speaker.profile.skills, speaker.profile.speakers = ["speech"], ["ann"]
    refusals = {
        "speaker 'zed'.*knows: ann": lambda: speaker.generate("SCRIPT: <zed> hi"),
        "trained for sound": lambda: speaker.generate("SCRIPT: [rain] <ann> hi"),
        "trained for cloning": lambda: speaker.generate("hi", voice=Audio(hum(0), 8000)),
        "trained for guidance": lambda: speaker.generate("hi", guidance=2),
        "trained for recognition": lambda: speaker.transcribe(Audio(hum(0), 8000)),
    }
    for message, call in refusals.items():
        with pytest.raises(PromptError, match=message):
            call()


@pytest.mark.parametrize(
    ("written", "trained"),
    [
        ("SCRIPT: <ANN> hi", "SCRIPT: <ann> hi"),
        ("ROLE: low\nSCRIPT: <SPK_1> hi", "ROLE: low\nSCRIPT: hi"),
        ("ROLE:\nzed: low\nSCRIPT: <zed> hi", "ROLE: low\nSCRIPT: hi"),
    ],
)
def test_speakers_are_spelt_as_in_training(speaker, written, trained):
    speaker.profile.skills, speaker.profile.speakers = ["speech"], ["ann"]
    ours, theirs = speaker.generate([written, trained], seed=[1, 1], **ONE_SECOND)
    assert torch.equal(ours.waveform, theirs.waveform)


def test_inference_loads_in_a_new_process_without_lightning(tiny_run):
    script = (
        "import sys; from stepaudio import StepAudio; assert 'lightning' not in sys.modules;"
        f"StepAudio.from_pretrained({str(tiny_run / 'model')!r}).generate('do', max_seconds=1);"
        "assert 'lightning' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("busy", [False, True])
def test_a_long_job_that_has_left_does_not_keep_the_batch_small(model, monkeypatch, busy):
    monkeypatch.setattr("stepaudio.generation.workspace.CACHED_POSITIONS", 1024)
    loop = DecodeLoop(AudioSteps(for_decoding(model, "float32")), 8)

    def submit(text, steps):
        prompt = model.layout.speak(Prompt.literal(text))
        return loop.submit(Request(prompt, Sampling(), 0, steps, steps))

    long = submit("la " * 100, 2)
    if busy:
        submit("do", 5)
    loop.wait(long)
    # Two rows fit beside the long job's cache, and eight once it is gone.
    jobs = [submit("do", 6) for _ in range(9)]
    loop.wait(jobs[1], 1)
    assert all(job.outputs for job in jobs[1:8])
