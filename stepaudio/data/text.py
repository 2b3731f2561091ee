"""Text corpora: the documents that keep the LLM's text skill alive."""

import hashlib
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, chain
from pathlib import Path

import numpy as np
from tqdm import tqdm

from stepaudio.data.batching import batched_by
from stepaudio.data.documents import read_documents
from stepaudio.errors import DataError, StorageError
from stepaudio.files import write_once
from stepaudio.tokenizer import TextTokenizer

_CACHE_VERSION = 1
_CHARACTERS_AT_ONCE = 2**18
_TOKEN, _BORDER = np.dtype("<i4"), np.dtype("<i8")


def require_text_files(paths: Sequence[Path]) -> None:
    for path in paths:
        if not path.is_file():
            raise DataError(f"There is no text file at {path}. Check the path.")


class TextCorpus:
    """Tokenised documents: the lines of plain text, or the `text` of JSON Lines or Parquet.

    Each file is tokenised once into `cache_folder`, which processes may share, and is then read
    from there. `sizes` has each document's tokens, and `digest` covers content and tokenizer.
    """

    def __init__(self, paths: Sequence[Path], tokenizer: TextTokenizer, cache_folder: Path) -> None:
        require_text_files(paths)
        keys = [_key(path, tokenizer) for path in paths]
        self.digest = hashlib.sha256(" ".join(keys).encode()).hexdigest()
        self._files = [
            _TokenFile(path, tokenizer, cache_folder / key)
            for path, key in zip(paths, keys, strict=True)
        ]
        sizes = [np.diff(file.borders).astype(np.int32) for file in self._files]
        self.sizes = np.concatenate(sizes)
        self._firsts = [0, *accumulate(map(len, sizes))]

    def ids(self, document: int, start: int, stop: int) -> list[int]:
        number = bisect_right(self._firsts, document) - 1
        file = self._files[number]
        first = file.borders[document - self._firsts[number]]
        return file.tokens[first + start : first + stop].tolist()


class _TokenFile:
    """One file's tokens end to end, and the borders of its documents, both memory-mapped."""

    def __init__(self, source: Path, tokenizer: TextTokenizer, folder: Path) -> None:
        write_once(folder, lambda draft: _tokenise(source, tokenizer, draft))
        try:
            self.borders = np.memmap(folder / "borders.bin", _BORDER, "r")
            self.tokens = np.memmap(folder / "tokens.bin", _TOKEN, "r")
            if self.borders[-1] != len(self.tokens):
                raise ValueError("its files differ in length")
        except (FileNotFoundError, ValueError) as error:
            raise StorageError(
                f"The cache {folder} is damaged ({error}). Delete it, and it is made again."
            ) from error


def _key(path: Path, tokenizer: TextTokenizer) -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    reading = (_CACHE_VERSION, path.suffix.lower(), tokenizer.end, tokenizer.backend.to_str())
    digest.update(repr(reading).encode())
    return digest.hexdigest()[:32]


def _tokenise(source: Path, tokenizer: TextTokenizer, folder: Path) -> None:
    folder.mkdir()
    total = 0
    with (
        (folder / "tokens.bin").open("wb") as tokens,
        (folder / "borders.bin").open("wb") as borders,
        tqdm(desc=f"Tokenising {source.name}", unit=" tokens", unit_scale=True, delay=2) as bar,
    ):
        borders.write(np.zeros(1, _BORDER).data)
        for block in batched_by(read_documents(source), len, _CHARACTERS_AT_ONCE):
            documents = [[*ids, tokenizer.end] for ids in tokenizer.encode_all(block)]
            ids = np.fromiter(chain.from_iterable(documents), _TOKEN)
            tokens.write(ids.data)
            borders.write((total + np.cumsum([*map(len, documents)])).astype(_BORDER).data)
            total += len(ids)
            bar.update(len(ids))
    if not total:
        raise DataError(f"{source} holds no text. Give another file.")
