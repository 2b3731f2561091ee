import csv
import gzip
import json
import tarfile

import pyarrow
import pyarrow.parquet
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepaudio.audio import Audio
from stepaudio.data.lines import Skipped
from stepaudio.data.manifest import Record
from stepaudio.data.prepare import prepare
from stepaudio.data.sources import Columns, open_source
from stepaudio.errors import ConfigError, DataError

SOUND = Audio(torch.sin(torch.arange(8000.0)) / 4, 8000)


@pytest.fixture
def make(tmp_path):
    """Write clips and texts, and return the path of the last text or else the folder."""

    def make(*clips, **texts):
        path = tmp_path
        for name in clips:
            SOUND.save(tmp_path / name)
        for name, text in texts.items():
            (path := tmp_path / name).write_bytes(text.encode())
        return path

    return make


@pytest.fixture
def table(make):
    make("a.wav", "b.wav")
    return lambda text: make(**{"table.csv": text})


def records(path, **choices):
    items = open_source(path, Columns(**choices))
    return [item if isinstance(item, Skipped) else item.record for item in items]


def lines(*rows):
    return "\n".join(map(json.dumps, rows))


@pytest.mark.parametrize(
    "text",
    [
        'audio,text,start\na.wav,"one, two",0.5\nb.wav,three,',
        "\ufeffsep=;\r\nFile Name;SENTENCE;Offset\r\na.wav;one, two;0,5\r\n;;\r\nb.wav;three;\r\n",
        "Audio\t\t\n\nPath\tText\tStart\na.wav\tone, two\t0.5\nPath\tText\tStart\nb.wav\tthree",
        '"audio" , "text" , start,\na.wav, "one,\ntwo" , .5,\nb.wav , three',
        'audio\ttext\tstart\na.wav\t"one,\ntwo"\t0.5\nb.wav\tthree\t',
        "id|fileName|transcript|start\n1|a.wav|one, two|0.5\n2|b.wav|three|",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(table, text):
    expected = [Record("a.wav", start=0.5, text="one, two"), Record("b.wav", text="three")]
    assert records(table(text)) == expected


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.text('aé語,;|"<[(', min_size=1), min_size=1), st.sampled_from(",;\t|"))
def test_whatever_csv_writes_comes_back(table, texts, separator):
    with (path := table("")).open("w", newline="", encoding="utf-8") as file:
        rows = [("audio", "text"), *(("a.wav", text) for text in texts)]
        csv.writer(file, delimiter=separator).writerows(rows)
    assert [record.text for record in records(path)] == texts


@pytest.mark.parametrize("separator", "\t|")
def test_an_unclosed_quote_loses_no_row(table, separator):
    text = 'audio,text\na.wav,"Well\nb.wav,no"\na.wav,"So" he said'.replace(",", separator)
    assert [record.text for record in records(table(text))] == ['"Well', 'no"', '"So" he said']


@pytest.mark.parametrize(
    ("row", "reason"),
    [('a.wav,"Well', "quote"), ("a.wav,one, two", "3 cells"), ("c.wav,hi", "no audio file")],
)
def test_a_bad_row_is_listed_and_the_next_is_read(table, row, reason):
    bad, good = records(table(f"audio,text\n\n{row}\nb.wav,fine"))
    assert (bad.line, good) == (3, Record("b.wav", text="fine"))
    assert reason in bad.reason


def test_ambiguous_columns_need_a_choice(table):
    path = table("audio,sentence,transcript\na.wav,one,two")
    assert "--column text=sentence" in records(path)[0].reason
    assert records(path, mapping={"text": "Transcript"})[0].text == "two"
    path = table("a.wav|ann|hello")
    with pytest.raises(DataError, match="--column speaker=2"):
        records(path)
    numbers = {"audio": "1", "speaker": "2", "text": "3"}
    assert records(path, mapping=numbers) == [Record("a.wav", text="hello", speaker="ann")]


@pytest.mark.parametrize(
    ("condition", "kept"),
    [("votes>=9", "b"), ("speaker=ANN", "a"), ("who!=ann", "b"), ("duration>0.6", "a")],
)
def test_filters(table, condition, kept):
    path = table("audio,who,votes,start\na.wav,Ann,2,\nb.wav,Bob,10,0.5")
    found = records(path, mapping={"speaker": "who"}, filters=[condition])
    assert [record.audio for record in found] == [f"{kept}.wav"]


def test_mistyped_choices_are_refused(table, tmp_path):
    for choices in ({"mapping": {"txet": "a"}}, {"filters": ["votes"]}, {"filters": ["a>b"]}):
        with pytest.raises(ConfigError):
            Columns(**choices)
    with pytest.raises(DataError, match="column 'siad'"):
        prepare(table("audio,said\na.wav,hi"), tmp_path / "s", columns=Columns({"text": "siad"}))


def test_common_voice(make):
    text = "client_id\tpath\tsentence\tlocale\n7f\ta.mp3\tHi.\ten"
    folder = make("clips/a.mp3", **{"other.tsv": text, "validated.tsv": text}).parent
    assert records(folder) == [Record("clips/a.mp3", text="Hi.", speaker="7f", language="en")]


@pytest.mark.parametrize("separator", "|\t")
def test_ljspeech(make, separator):
    text = 'LJ1|"In 2 days|"In two days\n'.replace("|", separator)
    folder = make("wavs/LJ1.wav", **{"metadata.csv": text}).parent
    assert records(folder) == [Record("wavs/LJ1.wav", text='"In two days')]


def test_librispeech(make, tmp_path):
    make("19/8/19-8-0.flac", **{"19/8/19-8.trans.txt": "19-8-0 HI YOU\n19-8-1 GONE\n"})
    found, missing = records(tmp_path)
    assert found == Record("19-8-0.flac", text="HI YOU", speaker="19")
    assert missing.file.endswith("19-8-1")


def test_clips_with_and_without_a_text_beside_them(make):
    folder = make("a.WAV", "b.m4a", "._a.wav", **{"a.TXT": "\ufeffone\r\ntwo\n"}).parent
    assert records(folder) == [Record("a.WAV", text="one two"), Record("b.m4a")]


def test_labels_become_captions_only_where_nothing_is_said(make, tmp_path):
    make("train/dog_bark/a.wav", "train/rain/a.wav", "test/a.wav")
    assert [record.caption for record in records(tmp_path)] == [None, "dog bark", "rain"]
    clip = {"file_name": "test/a.wav"}
    rows = clip | {"tags": ["dog", "rain"]}, clip | {"label": "sad", "text": "hi"}
    make(**{"metadata.jsonl": lines(*rows, clip | {"label": 3})})
    tagged, spoken, numbered = records(tmp_path)
    assert (tagged.caption, spoken.caption) == ("dog, rain", None)
    assert "names no sound" in numbered.reason


def test_a_folder_of_several_listings_needs_a_choice(make):
    with pytest.raises(DataError, match=r"test\.jsonl, train\.jsonl"):
        records(make(**{"train.jsonl": "", "test.jsonl": ""}).parent)


def test_nemo_and_lhotse(make, tmp_path):
    nemo = {"audio_filepath": "a.wav", "offset": 0.5, "duration": 0.25, "text": "hi"}
    sources = [{"type": "file", "source": "a.wav"}]
    recording = {"id": "r", "sources": sources, "sampling_rate": 8000, "duration": 1}
    said = {"recording_id": "r", "start": 0.5, "duration": 0.25, "text": "hi"}
    cut = {"type": "MonoCut", "start": 0.2, "duration": 0.8, "recording": recording}
    cut["supervisions"] = [said | {"start": 0.3}]
    files = {"recordings.jsonl": recording, "supervisions.jsonl": said, "nemo.json": nemo}
    make("a.wav", **{name: lines(row) for name, row in files.items()})
    (tmp_path / "cuts.jsonl.gz").write_bytes(gzip.compress(lines(cut).encode()))
    for name in ("nemo.json", "supervisions.jsonl", "cuts.jsonl.gz"):
        assert records(tmp_path / name) == [Record("a.wav", 0.5, 0.25, "hi")]


def test_parquet_with_embedded_audio_and_class_names(make, tmp_path):
    content = (make("a.flac") / "a.flac").read_bytes()
    row = {"audio": {"bytes": content, "path": None}, "file": "x", "label": 1, "start_time": 70}
    features = {"info": {"features": {"label": {"names": ["dog", "rain"]}}}}
    rows = pyarrow.Table.from_pylist([row], metadata={"huggingface": json.dumps(features)})
    pyarrow.parquet.write_table(rows, tmp_path / "a.parquet")
    (entry,) = open_source(tmp_path / "a.parquet")
    assert entry.record.caption == "rain"
    torch.testing.assert_close(entry.read(8000), SOUND.waveform, atol=1e-4, rtol=0)


def test_tar_shards_such_as_emilia(make, tmp_path):
    about = {"wav": "EN/mp3/a.mp3", "text": " Hi.", "duration": 1.0, "speaker": "EN_S0"}
    make("a.mp3", "b.flac", **{"a.json": json.dumps(about), "b.txt": "Bye."})
    with tarfile.open(shard := tmp_path / "0.tar", "w") as archive:
        for name in ("a.json", "b.flac", "a.mp3", "b.txt"):
            archive.add(tmp_path / name, name)
            (tmp_path / name).unlink()
    assert records(tmp_path) == [
        Record("b.flac", text="Bye."),
        Record("a.mp3", text="Hi.", speaker="EN_S0"),
    ]
    assert prepare(tmp_path, tmp_path / "store", "toy").frames == 26
    shard.write_bytes(shard.read_bytes()[:4000])
    with pytest.raises(DataError, match="not a whole tar"):
        records(shard)
