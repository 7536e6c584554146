"""Run the installed `course` many times, for the price of importing PyTorch once.

Each line of standard input is JSON: a command's arguments, and the names of the only notebooks that
it is to know (or none, for all). The command reads the file `in`, writes `out` and `err`, and its
exit status is printed. This file is run by its path, since the installed Python has no `tests`.
"""

import json
import os
import sys
from importlib.metadata import entry_points

import torch._dynamo  # noqa: F401 (which the first optimizer would import)

from utils.checker import manifest

(course,) = entry_points(group="console_scripts", name="course", value="utils.cli:main")
for line in sys.stdin.buffer:
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    sys.argv[1:], only = json.loads(line)
    manifest._known[:] = [m for m in manifest._known if m.name in only or not only]
    for descriptor, name in enumerate(["in", "out", "err"]):
        os.dup2(os.open(name, os.O_RDWR | os.O_CREAT | os.O_TRUNC * bool(descriptor)), descriptor)
    sys.exit(course.load()())
