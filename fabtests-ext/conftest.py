"""Tier selection, test order, background builds and the final report. See docs/testing.md."""

import contextlib
import os
import re
import threading
from collections.abc import Generator

import pytest
from _pytest.terminal import TerminalReporter

pytest.register_assert_rewrite("tests")

from harness.provision import install_packages  # noqa: E402
from tests import batch, tiers  # noqa: E402

SANITIZER_REPORT = re.compile(batch.SANITIZER_PATTERN + ".*", re.DOTALL)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--tier", action="append", choices=tiers.NAMES, help="may be repeated")
    parser.addoption("--full", action="store_true", help="include the tests marked full")


def pytest_configure(config: pytest.Config) -> None:
    for description in (
        *(f"{name}: belongs to the {name} tier" for name in tiers.NAMES),
        "full: runs only with --full",
        "covered_by(tier): without --full, is deselected if that tier runs",
        "packages(*names): Debian packages, which are installed before the first test",
        "prepare(call): builds what the test needs; may run early, in the background",
    ):
        config.addinivalue_line("markers", description)


def pytest_unconfigure() -> None:
    tiers.GUEST.close()


def pytest_pycollect_makeitem(
    collector: pytest.Collector, name: str, obj: object
) -> list[batch.BatchCollector] | None:
    if name != "BATCHES":
        return None
    assert isinstance(obj, list)
    return [batch.BatchCollector.from_parent(collector, name=b.name, batch=b) for b in obj]


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    config.hook.pytest_deselected(items=[item for item in items if not tiers.is_selected(item)])
    # Tests that share a guest run consecutively, so that it boots once.
    items[:] = sorted(
        filter(tiers.is_selected, items),
        key=lambda item: (
            tiers.NAMES.index(tiers.get_tier(item)),
            repr(tiers.get_guest_options(item)),
        ),
    )


def prepare_items(items: list[pytest.Item]) -> None:
    """A failure is cached by run_once, and raised again when its own test is set up."""
    for item in items:
        with contextlib.suppress(Exception):
            tiers.prepare_item(item)


def prepare_in_background(items: list[pytest.Item]) -> None:
    # The policy applies to this thread and its children, which then use only idle cores.
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    prepare_items(items)


def pytest_runtestloop(session: pytest.Session) -> None:
    if session.items and not session.config.option.collectonly:
        # A running guest caches the host's files, so none may be replaced later.
        marks = [mark for item in session.items for mark in item.iter_markers("packages")]
        if packages := {name for mark in marks for name in mark.args}:
            install_packages(*sorted(packages))
        # On a busy machine, the first tier would wait long for a build at idle priority.
        first_tier = tiers.get_tier(session.items[0])
        later_items = [item for item in session.items if tiers.get_tier(item) != first_tier]
        threading.Thread(target=prepare_in_background, args=[later_items], daemon=True).start()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    # The guest caches the host's files, so all that it will need must exist before it boots.
    if tiers.get_tier(item) == "guest":
        prepare_items([other for other in item.session.items if tiers.get_tier(other) == "guest"])
    tiers.prepare_item(item)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter: TerminalReporter) -> Generator[None, None, None]:
    """Print each tier's totals, then the sanitizer reports, since CI keeps only a log's end."""
    yield
    reports = [
        report
        for category in terminalreporter.stats.values()
        for report in category
        if isinstance(report, pytest.TestReport)
    ]
    for name in tiers.NAMES:
        if own := [report for report in reports if ("tier", name) in report.user_properties]:
            passed = sum(report.passed and report.when == "call" for report in own)
            terminalreporter.write_line(
                f"{name}: passed {passed}, failed {sum(report.failed for report in own)},"
                f" skipped {sum(report.skipped for report in own)}"
                f" in {sum(report.duration for report in own):.0f} s"
            )
    for report in reports:
        if report.failed and (match := SANITIZER_REPORT.search(report.longreprtext)):
            terminalreporter.write_sep("=", f"sanitizer report from {report.nodeid}")
            terminalreporter.write_line(match[0])


def pytest_itemcollected(item: pytest.Item) -> None:
    item.user_properties.append(("tier", tiers.get_tier(item)))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, None, None]:
    # A failed test may have left the guest in any state.
    if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
        tiers.GUEST.is_reusable = False
    yield
