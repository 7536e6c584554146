# `course start` has each kernel run this first, among the notebook's own names, so it binds none.
try:  # noqa: SIM105
    globals()["get_ipython"]().extension_manager.load_extension("utils.classroom.cell_order")
except (KeyError, ImportError):
    pass  # a plain Python in a terminal, or a kernel whose first cell will say what it lacks
