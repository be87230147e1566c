"""Rewrite the numbers in text, and talk to models trained on the rewritten form."""

from numerologic.errors import UsageError
from numerologic.formats import decode, encode

__all__ = ["UsageError", "decode", "encode"]
