"""The kinds of recipe, and the jobs that each comes to."""
