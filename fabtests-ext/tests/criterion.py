"""Runs a Criterion program as a batch."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from harness.commands import Environment, run_command
from harness.host import Host
from harness.paths import BUILD, EXT
from tests.batch import BATCH_TIMEOUT_SECONDS, Batch, BatchResult, CaseResult

TAP_RESULT = re.compile(r"(?m)^(ok|not ok) - (\w+)::(\w+)(.*(?:\n .*)*)")


@functools.cache
def list_program_cases(program: str) -> list[str]:
    """Return SUITE/TEST for each case of program, a path in the build directory."""
    cases = []
    for line in run_command([BUILD / program, "--list"]).splitlines():
        if heading := re.match(r"(\w+): \d+ tests?$", line):
            suite = heading[1]
        else:
            cases.append(f"{suite}/{line.split()[1]}")
    return sorted(cases)


def parse_tap(text: str) -> dict[str, CaseResult]:
    results = {}
    for verdict, suite, test, details in TAP_RESULT.findall(text):
        # Criterion gives this reason for the cases that its filter deselects.
        if details.endswith("# SKIP test was skipped"):
            continue
        if verdict == "not ok":
            result = CaseResult("failed", details.strip())
        elif "# SKIP" in details:
            result = CaseResult("skipped", details.partition("# SKIP")[2].strip())
        else:
            result = CaseResult("passed")
        results[f"{suite}/{test}"] = result
    return results


@dataclass
class CriterionBatch(Batch):
    name: str
    program: str
    marks: Sequence[pytest.MarkDecorator]
    environment: Environment = field(default_factory=dict)
    build: Path = BUILD
    # Regular expressions that match the start of SUITE/TEST: the cases in this batch, and
    # those of them that need --full.
    case_pattern: str = ""
    full_pattern: str | None = None
    # For variables whose values exist only after the prepare marks have run.
    make_late_environment: Callable[[], Environment] = dict

    def list_cases(self) -> list[str]:
        cases = list_program_cases(self.program)
        return [case for case in cases if re.match(self.case_pattern, case)]

    def get_case_marks(self, case: str) -> Sequence[pytest.MarkDecorator]:
        return [pytest.mark.full] if self.full_pattern and re.match(self.full_pattern, case) else []

    def make_filter(self, cases: list[str]) -> str:
        """Return an argument for --filter that selects exactly cases."""
        unselected_suites = {
            case.partition("/")[0] for case in set(list_program_cases(self.program)) - set(cases)
        }
        if not unselected_suites:
            return "*"
        patterns = defaultdict(list)
        for case in cases:
            suite, _, test = case.partition("/")
            patterns[suite].append(test)
        return "@({})".format(
            "|".join(
                f"{suite}/@({'|'.join(tests)})" if suite in unselected_suites else f"{suite}/*"
                for suite, tests in patterns.items()
            )
        )

    def run_cases(self, host: Host, cases: list[str]) -> BatchResult:
        environment: Environment = {
            "FI_PROVIDER_PATH": self.build / "install/lib/libfabric",
            "CRITERION_OUTPUTS": f"tap:{host.directory}/results.tap",
            "LSAN_OPTIONS": f"suppressions={EXT}/tests/criterion.leaks:print_suppressions=0",
            "UBSAN_OPTIONS": "print_stacktrace=1",
            **self.environment,
            **self.make_late_environment(),
        }
        host.write_file("results.tap")
        command = [str(self.build / self.program), "--filter", self.make_filter(cases)]
        process = host.start(command, environment)
        status = process.wait(BATCH_TIMEOUT_SECONDS)
        results = parse_tap(host.read_file("results.tap"))
        has_failure = any(result.outcome == "failed" for result in results.values())
        error = f"exit status {status}" if status and not has_failure else ""
        return BatchResult(results, f"$ {process.command_line}\n{process.read_log()}", error)
