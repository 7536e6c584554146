"""Running a class: building the notebooks, the workspace, progress and grading."""
