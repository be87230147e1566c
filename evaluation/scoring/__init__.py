"""Scoring a model with lm-eval and on held-out text."""
