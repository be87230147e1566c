"""Choosing which documents are trained on and which are held out."""
