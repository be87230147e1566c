"""Tokenizers, and the codec that turns text into ids in one number format."""

CHARACTERS = "characters"  # Names the built-in tokenizer of models trained from scratch.
