"""Files of prompts, and of text to read aloud."""

import json
from collections.abc import Iterator
from pathlib import Path

from stepaudio.errors import PromptError
from stepaudio.files import expecting_utf8
from stepaudio.prompt import Prompt


def read_text(path: Path) -> str:
    if not path.exists():
        raise PromptError(f"There is no file at {path}. Check the path.")
    with expecting_utf8(path, PromptError):
        text = path.read_text("utf-8-sig")
    if not text.strip():
        raise PromptError(f"{path} is empty. Write something in it.")
    return text


def read_prompts(path: Path) -> Iterator[Prompt]:
    """One prompt a line. In a `.jsonl` file it is the field `prompt`, and may span lines."""
    is_json = path.suffix.lower() == ".jsonl"
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            prompt = Prompt.parse(json.loads(line)["prompt"] if is_json else line)
        except PromptError as error:
            raise PromptError(f"{path}:{number}: {error}") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise PromptError(f'{path}:{number} is not {{"prompt": "..."}}. Mend it.') from error
        if prompt.roles and not prompt.script:
            raise PromptError(
                f"{path}:{number} has a ROLE but no SCRIPT. For prompts of several lines, "
                'write a .jsonl file of {"prompt": "..."}.'
            )
        yield prompt
