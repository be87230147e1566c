"""Scoring models on generated problems, and the tables and curves that compare the formats."""
