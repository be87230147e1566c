"""Run in, scores and reports out."""
