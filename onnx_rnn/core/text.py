"""Read the text of users' files, and show users' text safely."""

from __future__ import annotations

import unicodedata


def decode(content: bytes) -> str:
    """The text of a file in UTF-8, in UTF-16 as Excel and PowerShell write it, or in the Windows code page."""
    return _decoded(content)[0]


def encoding_of(start: bytes) -> str:
    """The encoding that `decode` finds in the start of a file."""
    return _decoded(start)[1]


def _decoded(content: bytes) -> tuple[str, str]:
    from bs4.dammit import UnicodeDammit  # here, so that commands which read no text start sooner

    if not content:  # it would log a warning
        return "", "utf-8"
    found = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    return found.unicode_markup or "", found.original_encoding or "utf-8"


def printable(text: object) -> str:
    """The text with its control characters spelled out. XML cannot hold them, and they could disguise a name."""
    hidden = ("Cc", "Cs", "Cf", "Cn", "Zl", "Zp")
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in hidden else char for char in str(text))
