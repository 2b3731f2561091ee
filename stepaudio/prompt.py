"""The ROLE / DIRECTOR / SCRIPT prompt: what to generate, as plain data and as text."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NoReturn

from stepaudio.errors import PromptError

MAX_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Role:
    """A voice, described in words. The script calls on it by name, if it has one."""

    name: str | None
    description: str


@dataclass(frozen=True)
class Speaker:
    """`<name>`: who says the words that follow."""

    name: str


@dataclass(frozen=True)
class Style:
    """`(text)`: how the words that follow are said."""

    text: str


@dataclass(frozen=True)
class Words:
    """What is said or sung."""

    text: str


@dataclass(frozen=True)
class Cue:
    """`[text]`: a sound at this point of the timeline."""

    text: str


Event = Speaker | Style | Words | Cue


@dataclass(frozen=True)
class Prompt:
    """A timeline, the voices in it and the scene around it.

    `str(prompt)` parses back to an equal prompt, provided that a hand-built one is as tidy as
    a parsed one: single spaces, no empty texts and no two `Words` in a row.
    """

    script: tuple[Event, ...] = ()
    roles: tuple[Role, ...] = ()
    director: str | None = None

    @staticmethod
    def parse(text: str) -> "Prompt":
        """Read a prompt, in linear time. Text with no header is literal."""
        return _Parser(text).sections()

    @staticmethod
    def literal(text: str) -> "Prompt":
        """A prompt that says `text` as it stands: neither brackets nor headers are markup."""
        return _Parser(text).literal()

    @property
    def words(self) -> str:
        """All that is said or sung."""
        return " ".join(event.text for event in self.script if isinstance(event, Words))

    @property
    def spoken_characters(self) -> int:
        return sum(len(event.text) for event in self.script if isinstance(event, Words))

    def __str__(self) -> str:
        lines = [f"ROLE: {_format_role(role)}" for role in self.roles]
        if self.director:
            lines.append(f"DIRECTOR: {_escape(self.director)}")
        if self.script:
            lines.append(f"SCRIPT: {' '.join(map(_format_event, self.script))}")
        return "\n".join(lines)


_BRACKETS: dict[type[Event], tuple[str, str]] = {
    Speaker: ("<＜", ">＞"),
    Style: ("(（", ")）"),
    Cue: ("[［【", "]］】"),
}
_KIND_OPENED_BY = {opener: kind for kind, (openers, _) in _BRACKETS.items() for opener in openers}
_MARKUP = "\\:：" + "".join(openers + closers for openers, closers in _BRACKETS.values())
_MARKUP_CHARACTER = re.compile(f"[{re.escape(_MARKUP)}]")
_ESCAPED_CHARACTER = re.compile(rf"\\({_MARKUP_CHARACTER.pattern})")


def _up_to(stops: str) -> str:
    """A pattern for text up to the first unescaped stop. No two of its branches match alike."""
    markup = _MARKUP_CHARACTER.pattern
    return rf"(?:\\{markup}|\\(?!{markup})|[^\\{re.escape(stops)}])*"


_WORDS = re.compile(_up_to("".join(_KIND_OPENED_BY)))
_BRACKETED = {
    kind: re.compile(rf".(?P<text>{_up_to(openers + closers)})[{re.escape(closers)}]")
    for kind, (openers, closers) in _BRACKETS.items()
}
# A name has no comma, so that "a woman, age: 30" stays one description.
_ROLE_NAME = re.compile(
    rf"\s*+(?:[<＜](?P<bracketed>{_up_to('<＜>＞')})[>＞]\s*+[:：]?"
    rf"|(?P<plain>{_up_to(':：,，、;；')})[:：])"
)
_TITLES = "ROLE|DIRECTOR|SCRIPT"
# In the middle of a line only capitals count: "the script: a draft" is prose.
_CAPITAL_HEADER = re.compile(rf"(?<![A-Za-z])({_TITLES})[^\S\n]*+[:：]")
_HEADER = re.compile(
    rf"(?m:^)[^\S\n]*+((?ai:{_TITLES}))[^\S\n]*+(?:[:：]|(?=\n))|{_CAPITAL_HEADER.pattern}"
)
_LINE = re.compile(".+")
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Parser:
    """Reads spans of one text, so that every error can point at its place."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise PromptError(
                f"The prompt has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. "
                "Split it into parts."
            )
        self.text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        if surrogate := _SURROGATE.search(self.text):
            self.fail(surrogate.start(), "this is not valid Unicode. Save the text as UTF-8.")
        if not self.text.strip():
            self.fail(0, "the prompt is empty. Give words to say, or a sound as 'SCRIPT: [rain]'.")

    def literal(self) -> Prompt:
        return Prompt((Words(tidy(self.text)),))

    def sections(self) -> Prompt:
        headers = list(_HEADER.finditer(self.text))
        if not headers or self.text[: headers[0].start()].strip():
            if _CAPITAL_HEADER.search(self.text):
                self.fail(0, "text comes before the first header. Move it under a header.")
            return self.literal()

        roles: list[Role] = []
        scene: list[str] = []
        script: list[tuple[int, Event]] = []
        ends = [header.start() for header in headers[1:]] + [len(self.text)]
        names: set[str] = set()
        for header, end in zip(headers, ends, strict=True):
            match (header[1] or header[2]).upper():
                case "ROLE":
                    roles += self.roles(header.end(), end, names)
                case "DIRECTOR":
                    scene.append(self.text[header.end() : end])
                case "SCRIPT":
                    script += self.events(header.end(), end)

        director = _unescape(" ".join(scene)) or None
        if not director and not any(isinstance(event, Words | Cue) for _, event in script):
            self.fail(
                headers[-1].start(),
                "there is nothing to generate. Add words or a [sound] after 'SCRIPT:'.",
            )
        for position, event in script:
            if names and isinstance(event, Speaker) and event.name not in names:
                self.fail(
                    position,
                    f"the speaker {event.name!r} is not declared. Add a line for it under ROLE, "
                    f"or use one of: {', '.join(sorted(names))}.",
                )
        return Prompt(_join_words([event for _, event in script]), tuple(roles), director)

    def roles(self, start: int, end: int, declared: set[str]) -> Iterator[Role]:
        """Read one ROLE section, and add its names to `declared`."""
        found: list[tuple[int, str | None, list[str]]] = []
        for line in _LINE.finditer(self.text, start, end):
            label = _ROLE_NAME.match(line[0])
            if label and (name := _unescape(label["bracketed"] or label["plain"] or "")):
                if name in declared:
                    self.fail(line.start(), f"the role {name!r} is declared twice. Rename one.")
                declared.add(name)
                found.append((line.start(), name, [line[0][label.end() :]]))
            elif found:
                found[-1][2].append(line[0])
            elif line[0].strip():
                found.append((line.start(), None, [line[0]]))
        for position, role_name, lines in found:
            if not (description := _unescape(" ".join(lines))):
                self.fail(position, "this role has no description. Describe its voice.")
            yield Role(role_name, description)

    def events(self, position: int, end: int) -> Iterator[tuple[int, Event]]:
        """Read one SCRIPT section, and give each event with its position."""
        while position < end:
            opener = self.text[position]
            kind = _KIND_OPENED_BY.get(opener, Words)
            pattern = _WORDS if kind is Words else _BRACKETED[kind]
            found = pattern.match(self.text, position, end)
            if not found:
                self.fail(
                    position,
                    f"'{opener}' is never closed. Add '{_BRACKETS[kind][1][0]}', "
                    f"or write '\\{opener}' for the character itself.",
                )
            if text := _unescape(found[0] if kind is Words else found["text"]):
                yield position, kind(text)
            elif kind is not Words:
                self.fail(position, "these brackets are empty. Fill them in or remove them.")
            position = found.end()

    def fail(self, position: int, problem: str) -> NoReturn:
        line = self.text.count("\n", 0, position) + 1
        column = position - self.text.rfind("\n", 0, position)
        excerpt = self.text[position : position + 30].partition("\n")[0]
        raise PromptError(f"Prompt line {line}, column {column}, at {excerpt!r}: {problem}")


def tidy(text: str) -> str:
    """One spelling for texts that look alike: single spaces and composed accents."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _join_words(events: list[Event]) -> tuple[Event, ...]:
    """Join the words that a repeated SCRIPT header kept apart."""
    joined: list[Event] = []
    for _, group in groupby(events, type):
        run = list(group)
        words = [event.text for event in run if isinstance(event, Words)]
        joined += [Words(" ".join(words))] if words else run
    return tuple(joined)


def _unescape(text: str) -> str:
    return tidy(_ESCAPED_CHARACTER.sub(r"\1", text))


def _escape(text: str) -> str:
    return _MARKUP_CHARACTER.sub(r"\\\g<0>", text)


def _format_role(role: Role) -> str:
    name = "" if role.name is None else f"{_format_event(Speaker(role.name))}: "
    return name + _escape(role.description)


def _format_event(event: Event) -> str:
    text = _escape(event.name if isinstance(event, Speaker) else event.text)
    if isinstance(event, Words):
        return text
    openers, closers = _BRACKETS[type(event)]
    return openers[0] + text + closers[0]
