"""A checksum of what a format does, by which a folder knows that its format has been edited."""

import hashlib
import json

from numerologic_core.formats.base import Format, Piece

# Stored folders hold checksums of this text as their formats wrote it, so it must never change.
_DIGITS = "9876543210" * 4
_SAMPLES = (
    *map(str, range(1100)),
    *(_DIGITS[:length] for length in range(4, 41)),
    *("1" + "0" * length for length in range(3, 21)),
    *(f"{_DIGITS[:whole]}.{_DIGITS[-part:]}" for whole in range(1, 9) for part in range(1, 9)),
    *("007", "0.0", "0.50", "0.001", "-12", "1,234,567.8", "1.2.3", "H2O", ".5", "5.", "$1e10"),
    *("12+35=47", "3.5 * 2 = 7", "{2:42}", "1999-12-31\n"),
)


def _described(piece: Piece) -> object:
    return piece if isinstance(piece, str) else [piece.text]


def fingerprint(format: Format) -> str:
    """Return a checksum of the format's markers, and of how it writes about 1,200 numbers.

    An edit that keeps this behaviour, such as a comment or a faster method, keeps the checksum.
    """
    pieces = [
        _described(piece)
        for span, _ in format.spans(" ".join(_SAMPLES))
        for piece in span
        if piece != ""
    ]
    markers = [[marker.text, marker.like] for marker in format.markers]
    return hashlib.sha256(json.dumps([markers, pieces]).encode()).hexdigest()
