"""Text as other programs save it."""

from __future__ import annotations

import codecs
import unicodedata


def decode(content: bytes) -> str:
    """UTF-8, UTF-16 as Excel and PowerShell write it, or else the Windows code page."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def printable(text: object) -> str:
    """Control characters spelled out. XML cannot hold them, and elsewhere they could disguise a name."""
    hidden = ("Cc", "Cs", "Cf", "Cn", "Zl", "Zp")
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in hidden else char for char in str(text))
