"""Plots, diagrams and widgets, in one visual language (`style`). Each makes a `Picture`.

A plot of data is made with matplotlib's own axes. A diagram is laid out by hand on a `Canvas`,
which has arrows and labels of every kind. What must redraw at once, or is made of many small
pictures, goes on a `Sheet`, which has only plain shapes and is much quicker.
"""
