"""Exercises: their cases, known mistakes and hints, the checker, and the answer loader."""
