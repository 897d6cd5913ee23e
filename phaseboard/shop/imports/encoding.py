"""From the bytes of a file that someone saved to its text."""

import codecs
import math

import charset_normalizer

# The first that fits is taken. Scores for how natural text looks misjudge short files.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]


def decode(data: bytes, encoding: str | None = None) -> tuple[str, str] | None:
    """The text and the name of its encoding: the one given, or else Unicode or Windows-1252."""
    tried = [encoding] if encoding else _ENCODINGS
    # Not preemptive, or a cell of pasted HTML that says "charset=…" would decide for the file.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=tried, threshold=math.inf, preemptive_behaviour=False
    )
    if not matches:
        return None
    match = min(matches, key=lambda each: encoding or tried.index(each.encoding))
    return str(match).lstrip("\ufeff"), codecs.lookup(match.encoding).name
