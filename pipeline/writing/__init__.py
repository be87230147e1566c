"""Packing ids into rows, and writing shards, the manifest and the card."""
