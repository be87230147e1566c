"""Dataset in, run out."""
