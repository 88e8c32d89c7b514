"""Failures of an external runner reach pytest's report and exit status."""

import pytest

from harness.paths import EXT
from tests.batch import CaseResult
from tests.criterion import parse_tap

TAP = """\
TAP version 13
ok - av::inserts (0.01s)
not ok - av::removes (0.02s)
  av.c:10: Assertion failed: fi_av_remove returned -22
not ok - av::crashes unexpected signal after av.c:20
ok - huge::sends # SKIP needs 9 GiB
ok - cq::reads  # SKIP test was skipped
"""

MODULE = """
from tests.batch import Batch, BatchResult, CaseResult

class FakeBatch(Batch):
    name = "fake"
    marks = []

    def list_cases(self):
        return ["first", "second"]

    def run_cases(self, host, cases):
        return {result}

BATCHES = [FakeBatch()]
"""

PASSED = '{"first": CaseResult("passed"), "second": CaseResult("passed")}'


def test_tap_gives_each_outcome():
    results = parse_tap(TAP)
    assert results["av/inserts"] == CaseResult("passed")
    assert results["av/removes"].outcome == results["av/crashes"].outcome == "failed"
    assert "returned -22" in results["av/removes"].message
    assert results["huge/sends"] == CaseResult("skipped", "needs 9 GiB")
    assert "cq/reads" not in results


@pytest.fixture
def run_batch(pytester, monkeypatch):
    def run(result, *options):
        pytester.makeconftest((EXT / "conftest.py").read_text())
        pytester.makepyfile(test_fake=MODULE.format(result=result))
        monkeypatch.setenv("PYTHONPATH", str(EXT))
        return pytester.runpytest_subprocess(*options)

    return run


def test_case_without_a_result_fails(run_batch):
    result = run_batch('BatchResult({"first": CaseResult("passed")}, "")')
    result.assert_outcomes(passed=1, failed=1)


def test_error_of_the_runner_fails(run_batch):
    result = run_batch(f'BatchResult({PASSED}, "", "exit status 1")')
    result.assert_outcomes(passed=2, errors=1)


def test_sanitizer_report_fails_and_is_printed_last(run_batch):
    report = ["WARNING: ThreadSanitizer: data race", "  #0 poll_cq", "SUMMARY: data race"]
    output = "\n".join(["earlier output", *report])
    result = run_batch(f"BatchResult({PASSED}, {output!r})", "-k", "first")
    result.assert_outcomes(passed=1, errors=1, deselected=1)
    assert result.ret == 1
    assert result.outlines[-4:-1] == report
