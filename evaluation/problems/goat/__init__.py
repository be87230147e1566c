"""Grading and reporting the answers to Goat's problems, and how tokenizers cut numbers."""
