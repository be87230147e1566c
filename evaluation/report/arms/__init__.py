"""Grouping scores into arms and their variants, naming them, and choosing what to compare."""
