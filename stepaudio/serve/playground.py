"""A Gradio page for trying the model.

Its player is the browser's own, fed as any client of the API is. Gradio's would need FFmpeg.
"""

import html
import secrets
from collections import OrderedDict
from pathlib import Path
from typing import Any

import gradio as gr
from fastapi import FastAPI
from gradio_client.utils import is_http_url_like
from starlette.responses import Response

from stepaudio.errors import StepAudioError
from stepaudio.generation.requests import fresh_seed
from stepaudio.prompt import Prompt
from stepaudio.serve.answers import Answers
from stepaudio.serve.engine import Engine
from stepaudio.serve.examples import examples_for
from stepaudio.serve.orders import Order, Orders
from stepaudio.serve.refusals import Refusal
from stepaudio.serve.schemas import Output
from stepaudio.serve.settings import Settings

ORDERS_KEPT = 64
UPLOAD_SECONDS = 600
PLAYER = '<audio controls autoplay src="playground/{}" style="width: 100%"></audio>'


class Playground:
    def __init__(
        self, engine: Engine, orders: Orders, answers: Answers, settings: Settings
    ) -> None:
        self._engine, self._orders, self._answers, self._settings = (
            engine,
            orders,
            answers,
            settings,
        )
        self._kept: OrderedDict[str, Order] = OrderedDict()

    def mount(self, app: FastAPI) -> None:
        app.add_api_route("/playground/{token}", self.play, include_in_schema=False)
        # The default fonts come from another host.
        theme = gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"])
        gr.mount_gradio_app(
            app,
            self._page(),
            "/",
            theme=theme,
            footer_links=[],
            run_history=False,
            ssr_mode=False,
            enable_monitoring=False,
            show_error=False,
        )

    async def play(self, token: str) -> Response:
        if token not in self._kept:
            raise Refusal("This clip has expired. Generate it again.", status=404)
        return self._answers.sound(self._kept[token])

    async def order(
        self, role: str, director: str, script: str, clip: str | None, words: str
    ) -> str:
        try:
            order = await self._order(role, director, script, clip, words)
        except (Refusal, StepAudioError) as error:
            message = error.detail if isinstance(error, Refusal) else str(error)
            raise gr.Error(html.escape(message), print_exception=False) from error
        self._kept[token := secrets.token_hex(16)] = order
        if len(self._kept) > ORDERS_KEPT:
            self._kept.popitem(last=False)
        return PLAYER.format(token)

    async def _order(
        self, role: str, director: str, script: str, clip: str | None, words: str
    ) -> Order:
        self._orders.check_length([role, director, script, words], "script")
        boxes = {"ROLE": role, "DIRECTOR": director, "SCRIPT": script}
        prompt = Prompt.parse("\n".join(f"{k}:\n{v}" for k, v in boxes.items() if v and v.strip()))
        engine, voice = self._engine, None
        if clip is not None:
            if not Path(clip).is_file():
                raise Refusal("The reference clip has expired. Upload it again.")
            with engine.slot():
                audio = await engine.take_in(self._answers.read, Path(clip).read_bytes())
                voice = await engine.take_in(engine.model.voice, audio, words or None)
        output = Output(model=self._settings.names[0], seed=fresh_seed())
        order = Order([prompt], voice, output)
        # The player could show no error, so find them now.
        self._answers.request(order, 0, 0, self._settings.limits.seconds)
        return order

    def _page(self) -> gr.Blocks:
        profile = self._engine.model.profile
        examples = examples_for(profile)
        tidying = (UPLOAD_SECONDS, UPLOAD_SECONDS)
        with gr.Blocks(title="stepaudio", analytics_enabled=False, delete_cache=tidying) as page:
            gr.HTML(f"<h1>stepaudio: {html.escape(self._settings.names[0])}</h1>")
            with gr.Row():
                with gr.Column(scale=3):
                    role = gr.Textbox(label="ROLE", info="A voice in words, or `name: voice` lines")
                    director = gr.Textbox(label="DIRECTOR", info="The scene")
                    first = examples[0][2] if examples else ""
                    markup = "`<speaker>`, `(style)`, words and `[sound]`, in order"
                    script = gr.Textbox(first, lines=3, label="SCRIPT", info=markup)
                with gr.Column(scale=2, visible=profile.can("cloning")):
                    clip = gr.Audio(label="Reference clip", type="filepath")
                    consent = "Use a voice only with its owner's consent"
                    words = gr.Textbox(label="What the clip says", info=consent)
            button, player = gr.Button("Generate", variant="primary"), gr.HTML()
            if examples:
                gr.Examples(examples, [role, director, script], api_visibility="private")
            button.click(self.order, [role, director, script, clip, words], player)
        for component in page.blocks.values():
            _local_only(component)
        return page.queue(api_open=False, max_size=self._settings.limits.requests)


def _local_only(component: Any) -> None:
    """Gradio would download a URL that is sent as a file, to any kind of input."""
    move = component.async_move_resource_to_block_cache

    async def refuse_urls(path: str | None) -> str | None:
        if is_http_url_like(path):
            raise gr.Error("Upload the clip. URLs are not fetched.", print_exception=False)
        return await move(path)

    component.async_move_resource_to_block_cache = refuse_urls
