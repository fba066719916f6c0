"""Encodes captions, and masks words that would leak a label."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from placelens.encoders.base import Backend, EncodingResult

# Far beyond any model's token limit, so truncating here changes no vector.
MAX_CHARACTERS = 20_000


def tokenize_texts(tokenizer: Any, texts: Sequence[str]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Returns the token ids and the attention mask, each of shape (texts, tokens)."""
    encodings = tokenizer.encode_batch_fast([text[:MAX_CHARACTERS] for text in texts])
    tokens = [encoding.ids for encoding in encodings]
    mask = [encoding.attention_mask for encoding in encodings]
    return np.array(tokens, np.int64), np.array(mask, np.int64)


@dataclass(frozen=True)
class TextEncoder:
    """An `Encoder` for texts."""

    run: Backend
    tokenizer: Any
    dimensions: int
    batch_size: int
    max_characters_per_run: int

    @property
    def backend(self) -> str:
        return self.run.backend

    def __call__(self, inputs: Sequence[str]) -> EncodingResult:
        result = EncodingResult(np.zeros((len(inputs), self.dimensions), np.float32))
        # Batches of similar length, longest first, minimise padding.
        pending = sorted(range(len(inputs)), key=lambda index: -len(inputs[index]))
        while pending:
            row_count = max(
                1, min(self.batch_size, self.max_characters_per_run // (len(inputs[pending[0]]) + 1))
            )
            indices, pending = pending[:row_count], pending[row_count:]
            with result.time_stage("decode"):
                arrays = tokenize_texts(self.tokenizer, [inputs[index] for index in indices])
            with result.time_stage("model"):
                result.vectors[indices] = self.run(*arrays)
        return result


def _normalize_letters(text: str) -> str:
    """Returns `text` in lower case, without accents, styling, spaces or punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def create_text_masker(phrases: Sequence[str]) -> Callable[[str], str]:
    """Returns a function that removes `phrases`, and their plurals, from a text.

    Matching ignores case, accents and spacing. A hashtag or @name that contains a phrase is removed entirely.
    Other words that contain one are preserved, except in scripts that are written without spaces.
    """
    masked_phrases = {letters for phrase in phrases if (letters := _normalize_letters(phrase))}
    forms = {phrase + ending for phrase in masked_phrases for ending in ("", "s", "es")}
    max_length = max(map(len, forms), default=0)
    unspaced_phrases = [phrase for phrase in phrases if re.search("[\u0e00-\u0eff\u3040-\u9fff]", phrase)]

    def drop_tag(tag: re.Match[str]) -> str:
        letters = _normalize_letters(tag[0])
        return " " if any(phrase in letters for phrase in masked_phrases) else tag[0]

    def mask_text(text: str) -> str:
        text = unicodedata.normalize("NFC", text[:MAX_CHARACTERS])
        for phrase in unspaced_phrases:
            text = text.replace(phrase, " ")
        # Odd indices hold the words, and even indices the separators.
        pieces = re.split(r"((?:[^\W_]|[\u0300-\u036f\u0900-\u0dff])+)", re.sub(r"[#@]\w+", drop_tag, text))
        words = [_normalize_letters(piece) if index % 2 else "" for index, piece in enumerate(pieces)]
        for first in range(1, len(pieces), 2):
            joined = ""
            for last in range(first, len(pieces), 2):
                joined += words[last]
                if len(joined) > max_length:
                    break
                if joined in forms:
                    pieces[first : last + 1] = [""] * (last + 1 - first)
        return " ".join("".join(pieces).split())

    return mask_text
