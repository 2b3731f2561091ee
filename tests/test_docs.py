"""The manual's own code blocks: `python` and `sh` ones run, and other commands must parse."""

import pkgutil
import re
import shlex
import shutil
import sys
from contextlib import chdir
from itertools import takewhile
from pathlib import Path

import pytest
from helpers import SPEAKERS, hum
from serving import served

from stepaudio import Audio, StepAudio
from stepaudio.cli import main
from stepaudio.cli.parser import make_parser
from stepaudio.workflows.recipe_cli import RecipeCLI

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


class ParsingOnly(RecipeCLI):
    def instantiate_classes(self):
        pass


def commands_in(block):
    for line in block.replace("\\\n", " ").splitlines():
        if found := re.match(r"(?:PYTHONPATH=\. |srun )?stepaudio (.*)", line):
            words = shlex.split(found[1], comments=True)
            yield list(takewhile(lambda word: word not in ("|", ">", "$resume"), words))


@pytest.fixture
def desk(tmp_path, tiny_run, hummed_store, monkeypatch):
    """A working folder with the files that the pages speak of."""
    shutil.copytree(tiny_run / "model", tmp_path / "run/model")
    shutil.copytree(hummed_store, tmp_path / "store")
    for take in range(12):
        clip = tmp_path / "recordings" / SPEAKERS[take % 2] / f"{take // 2}.wav"
        Audio(hum(take), 8000).save(clip)
        clip.with_suffix(".txt").write_text("Hello.")
    monkeypatch.syspath_prepend(tmp_path)
    with chdir(tmp_path):
        yield tmp_path
    sys.modules.pop("mine", None)


@each_page
def test_examples_run(page, desk):
    names = {}
    with served(StepAudio.from_pretrained("run/model")) as address:
        for language, block in BLOCK.findall(page.read_text("utf-8")):
            if file := re.match(r"# (\w+\.\w+)\n", block):
                Path(file[1]).write_text(block, "utf-8")
            elif language == "python":
                exec(block.replace("http://127.0.0.1:8000", address), names)
            elif language == "sh":
                statuses = [main(words) for words in commands_in(block)]
                assert statuses == [0] * len(block.splitlines())


@each_page
def test_other_commands_parse(page):
    for language, block in BLOCK.findall(page.read_text("utf-8")):
        for command, *options in () if language else commands_in(block):
            if command in ("fit", "plan"):
                ParsingOnly(command, options)
            else:
                make_parser().parse_args([command, *options])


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_page_names_what_exists():
    rows = re.findall(
        r"^\| `(stepaudio\.\S+)` \| (.*?) \|", (ROOT / "docs/api.md").read_text(), re.M
    )
    assert rows
    for module, names in rows:
        for name in re.findall(r"`(\w+)`", names):
            pkgutil.resolve_name(f"{module}:{name}")


def test_the_map_of_the_paper_names_what_exists():
    text = (ROOT / "docs/paper-to-code.md").read_text("utf-8")
    paths = re.findall(r"`([\w/]+(?:/|\.py|\.yaml))`", text.partition("| In the report")[2])
    assert paths and all((ROOT / "stepaudio" / path).exists() for path in paths)
