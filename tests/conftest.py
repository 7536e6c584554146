import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from utils.checker.manifest import manifests

COURSE = Path(__file__).parent / "course"
LABS = {manifest.folder.name for manifest in manifests().values() if manifest.is_lab}

os.environ["COURSE_OFFLINE"] = "1"  # tests never contact a data host
os.environ["COURSE_DEVICE"] = "cpu"  # stored outputs come from the CPU
os.environ["OMP_DYNAMIC"] = "false"  # or other work on the machine would change the rounding
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # under `-n`, each worker has one core

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the labs' and `extra` tests")
    parser.addoption("--notebook", metavar="SUBJECT", help="test one folder of utils/course alone")


def pytest_configure(config):
    if (asked := config.option.notebook) is None:
        return
    folders = {name: manifest.folder.name for name, manifest in manifests().items()}
    config.option.notebook = folders.get(asked, asked)
    if config.option.notebook not in folders.values():
        choices = ", ".join(f if f == name else f"{f} ({name})" for name, f in folders.items())
        raise pytest.UsageError(f"There is no notebook {asked!r}: choose from {choices}.")


def pytest_ignore_collect(collection_path, config):
    """For one notebook, import only its own tests and those that every notebook shares."""
    path, subject = collection_path, config.option.notebook
    if subject and path.match("test_*.py") and COURSE / subject not in path.parents:
        return b"\nfrom tests.helpers.subjects import " not in path.read_bytes() or None


def is_wanted(item, option):
    subjects = {mark.args[0] for mark in item.iter_markers("subject")}
    subjects |= {item.path.parent.name} if item.path.parent.parent == COURSE else set()
    if option.notebook:
        return option.notebook in subjects
    return option.all or not (subjects & LABS or item.get_closest_marker("extra"))


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[i for i in items if not is_wanted(i, config.option)])
    items[:] = [item for item in items if is_wanted(item, config.option)]
    if "PYTEST_XDIST_WORKER" in os.environ:  # the longest first, so that the workers end together
        items.sort(key=expected_seconds, reverse=True)
    else:  # the quickest first, so that a failure shows soon
        items.sort(key=expected_seconds)


def expected_seconds(item):
    if not item.get_closest_marker("notebook"):
        return 0
    is_full_size = item.originalname == "test_a_solution_reproduces_its_stored_outputs"
    return item.callspec.params["notebook"].seconds if is_full_size else 1


def pytest_collection_finish():
    gc.freeze()  # so that no garbage collection goes through the libraries' objects again


@pytest.fixture(autouse=True, scope="module")
def earlier_objects_set_aside():
    """IPython collects garbage at each reset, which would go through all that tests have cached."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("COURSE_TEST_NO_SKIPS"):
        refused = os.environ.get("COURSE_TEST_REFUSED", "").split()  # set by start.py
        if names := [name for name in refused if f"{name} is not cached" in str(report.longrepr)]:
            report.longrepr = (*report.longrepr[:2], f"Skipped: the hub refuses {names[0]}.")
        else:
            report.outcome = "failed"
            report.longrepr = f"Skipped, which COURSE_TEST_NO_SKIPS forbids: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def real_data():
    from utils.data.downloads import SHA256, DataUnavailable, fetch

    try:
        for name in SHA256:
            fetch(name)
    except DataUnavailable as error:
        pytest.skip(str(error))
