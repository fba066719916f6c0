"""Reads lists of words or phrases, for text masking and keyword searches."""

import os
import re
from pathlib import Path

from placelens.utils.errors import PlacelensError, summarize_error


def read_words(path: str | os.PathLike[str]) -> list[str]:
    """Reads a UTF-8 file of words or phrases, separated by line breaks, commas, semicolons or tabs."""
    try:
        text = Path(path).expanduser().read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise PlacelensError(
            f"Cannot read {os.fspath(path)} as a UTF-8 file with one word or phrase per line: "
            f"{summarize_error(error)}"
        ) from error
    words = [word.strip() for word in re.split(r"[,;\t\n]", text) if word.strip()]
    if not words:
        raise PlacelensError(f"{os.fspath(path)} contains no words.")
    return words
