"""Plots and diagrams, in one visual language."""
