"""Recipes: one loader, the jobs of each kind of recipe, and one runner."""
