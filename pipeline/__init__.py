"""Sources in, token-matched Arrow datasets out."""
