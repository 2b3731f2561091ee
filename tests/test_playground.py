"""The playground, in headless Chromium."""

import json
import re
import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from serving import served

from stepaudio import StepAudio

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--autoplay-policy=no-user-gesture-required"]


@pytest.fixture(scope="module")
def url(tiny_run):
    model = StepAudio.from_pretrained(tiny_run / "model", device="cpu", precision="float32")
    with served(model, playground=True) as url:
        yield url


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_an_example_plays_in_a_cloned_voice_and_a_mistake_is_explained(url, hummed):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page()
        asked = []
        page.route(
            "**",
            lambda route: (
                route.continue_()
                if route.request.url.startswith((url, "blob:"))
                else (asked.append(route.request.url), route.abort())
            ),
        )
        page.goto(url)
        page.get_by_role("gridcell", name="<bob>").click()
        script = page.get_by_label("SCRIPT")
        expect(script).to_have_value(re.compile("<bob> .."))
        with page.expect_response("**/upload?*"):
            page.locator("input[type=file]").first.set_input_files(hummed.parent / "0.wav")
        page.get_by_role("button", name="Generate").click()
        page.wait_for_function("document.querySelector('audio[src^=playground]')?.currentTime > 0")

        script.fill("<b>(never closed")
        page.get_by_role("button", name="Generate").click()
        expect(
            page.get_by_text("'<b>(never closed").or_(page.get_by_text("is never closed")).first
        ).to_be_visible()
    assert asked == []


@pytest.mark.parametrize("kind", ["path", "url"])
@pytest.mark.parametrize("slot", range(5))
def test_no_input_can_be_a_path_or_a_url(url, hummed, kind, slot):
    (event,) = (
        d for d in httpx.get(f"{url}/config").json()["dependencies"] if d["api_name"] == "order"
    )
    place = str(hummed.parent / "0.wav") if kind == "path" else f"{url}/health"
    data = ["", "", "do", None, ""]
    data[slot] = {"path": place, "meta": {"_type": "gradio.FileData"}}
    session = f"{kind}{slot}"
    httpx.post(
        f"{url}/gradio_api/queue/join",
        json={"data": data, "fn_index": event["id"], "session_hash": session},
    )
    lines = httpx.get(f"{url}/gradio_api/queue/data", params={"session_hash": session}).text.split(
        "\n\n"
    )
    (done,) = (json.loads(line[6:]) for line in lines if "process_completed" in line)
    assert not done["success"] and (kind == "path" or "not fetched" in done["output"]["error"])
    assert httpx.get(f"{url}/gradio_api/file={place}").status_code in (403, 404)
