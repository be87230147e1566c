"""The problems and worked answers of Goat (Liu and Low, arXiv:2305.14201)."""
