"""Running a class: building the notebooks, the workspace, and progress."""
