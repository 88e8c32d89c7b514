"""The marks that decide whether a test runs, where, and what is built for it."""

import functools
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any

import pytest

from harness.commands import GuestOptions
from harness.host import Guest, Host, open_native_host
from harness.mpi import is_mpi_available
from harness.provision import CONDA_MISSING

# In the order of execution. The last two come late so that their builds can use idle time.
NAMES = ("unit", "native", "guest", "suites", "sanitizers", "lint")

GUEST = Guest()

Node = pytest.Item | pytest.Collector


def get_tier(node: Node) -> str:
    """Return the closest tier mark. A test with none is a unit test."""
    return next((mark.name for mark in node.iter_markers() if mark.name in NAMES), "unit")


def get_selected_tiers(config: pytest.Config) -> list[str]:
    return config.getoption("tier") or [name for name in NAMES if name != "lint"]


def is_selected(node: Node) -> bool:
    # pytest makes one skipped item of a test with no parameters.
    if "empty parameter set" in str(node.get_closest_marker("skip")):
        return False
    selected_tiers = get_selected_tiers(node.config)
    if get_tier(node) not in selected_tiers:
        return False
    if node.config.getoption("full"):
        return True
    is_covered = any(mark.args[0] in selected_tiers for mark in node.iter_markers("covered_by"))
    return not is_covered and not node.get_closest_marker("full")


def get_guest_options(node: Node) -> GuestOptions | None:
    mark = node.get_closest_marker("guest")
    return mark.kwargs.get("options", GuestOptions()) if mark else None


def open_host(node: Node) -> AbstractContextManager[Host]:
    if options := get_guest_options(node):
        return GUEST.open_host(options)
    GUEST.close()
    return open_native_host()


def prepare(function: Callable[..., object], *arguments: Hashable) -> pytest.MarkDecorator:
    """Return a mark that has function called before the test. It must be a run_once function."""
    return pytest.mark.prepare(call=functools.partial(function, *arguments))


def prepare_item(item: pytest.Item) -> None:
    if not item.get_closest_marker("skip"):
        for mark in item.iter_markers("prepare"):
            mark.kwargs["call"]()


def require_mpi(name: str) -> list[pytest.MarkDecorator]:
    """Return the marks that skip a test if this MPI cannot be installed."""
    return [] if is_mpi_available(name) else [pytest.mark.skip(CONDA_MISSING)]


def get_link_mark(link: str) -> pytest.MarkDecorator:
    return pytest.mark.guest if link == "verbs" else pytest.mark.native


def make_link_params(*links: str, full: tuple[str, ...] = ()) -> list[Any]:
    """Return a parameter for each of links, and one for each link that needs --full."""
    return [
        pytest.param(link, marks=[get_link_mark(link), *[pytest.mark.full] * (link in full)])
        for link in (*links, *full)
    ]
