import json

import pytest

from stepaudio.data.lines import Skipped
from stepaudio.data.manifest import FIELDS, Record
from stepaudio.data.sources import open_source
from stepaudio.errors import DataError


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        path = tmp_path / "manifest.jsonl"
        path.write_bytes(text.encode(encoding))
        for name in ("a", "b", "the audio", "the reference", "clips/b.wav"):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).touch()
        items = open_source(path)
        return [item if isinstance(item, Skipped) else (item.line, item.record) for item in items]

    return read


def test_every_field_is_read(read):
    row = {name: f"the {name}" for name in FIELDS} | {
        "start": 0,
        "duration": 1.5,
        "copy_delay": 0.01,
        "turn": 0,
    }
    assert read(json.dumps(row)) == [(1, Record(**row))]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_byte_order_marks_and_blank_lines_keep_the_line_numbers(read, newline):
    text = newline.join(['\ufeff{"audio": "a"}', " ", '{"audio": "b", "text": "x\u2028y"}', ""])
    assert read(text) == [(1, Record("a")), (3, Record("b", text="x y"))]


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ('" Text": "[1] (sic) a<b "', {"text": "[1] (sic) a<b"}),
        ('"Translation Language": "en"', {"translation_language": "en"}),
        ('"speaker": 19, "conversation": 7.0', {"speaker": "19", "conversation": "7"}),
        ('"speaker": "007", "text": 0', {"speaker": "007", "text": "0"}),
        ('"speaker": "Zoe\\u0308"', {"speaker": "Zoë"}),
        ('"start": "1.5", "turn": 2.0', {"start": 1.5, "turn": 2}),
        ('"text": " ", "speaker": null, "start": NaN', {}),
        ('"reference": "clips\\\\b.wav"', {"reference": "clips/b.wav"}),
        ('"extra": {"text": "nested"}', {}),
    ],
)
def test_values_as_people_and_programs_write_them(read, members, expected):
    assert read(f'{{"audio": "a", {members}}}') == [(1, Record("a", **expected))]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"audio": "a"', "not a JSON object"),
        ('[["audio", "a"]]', "not a JSON object"),
        ('{"text": "hi"}', "no `audio`"),
        ('{"audio": "a", "Audio": "b"}', "twice"),
        ('{"audio": "a", "text": ["hi"]}', "`text` is not a string"),
        ('{"audio": "a", "text": "\\ud800"}', "is not text"),
        ('{"audio": "a", "text": "hi\\u0000"}', "is not text"),
        ('{"audio": "a", "start": "1,5"}', "`start` is '1,5'"),
        ('{"audio": "a", "duration": -1}', "`duration` is '-1'"),
        ('{"audio": "a", "duration": Infinity}', "`duration`"),
        ('{"audio": "a", "turn": 1.5}', "whole number"),
        ('{"audio": "a", "prompt": "SCRIPT: [rain"}', "never closed"),
    ],
)
def test_a_bad_line_is_reported_and_the_next_is_read(read, line, reason):
    bad, good = read(line + '\n{"audio": "b"}')
    assert isinstance(bad, Skipped)
    assert bad.line == 1
    assert reason in bad.reason
    assert good == (2, Record("b"))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_refused(read, encoding):
    with pytest.raises(DataError, match="not UTF-8"):
        read('{"audio": "é"}', encoding)
