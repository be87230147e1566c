"""Turning each kind of stored score into rows of results, for every measure that it gives."""
