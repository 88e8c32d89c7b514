"""Reports each case of an external test runner as a pytest item.

A test module lists its batches in BATCHES. The runner starts once for all the selected cases,
since it is slow to start and may run them in parallel.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pytest

from harness.host import Host
from tests import tiers

SANITIZER_PATTERN = r"[^\n]*(?:(?:ERROR|WARNING|FATAL): [A-Za-z]+Sanitizer|: runtime error: )"
BATCH_TIMEOUT_SECONDS = 7200


@dataclass(frozen=True)
class CaseResult:
    outcome: Literal["passed", "failed", "skipped"]
    message: str = ""


@dataclass(frozen=True)
class BatchResult:
    cases: dict[str, CaseResult]
    output: str
    # A failure of the runner that none of the cases reports.
    error: str = ""


class Batch(ABC):
    name: str
    marks: Sequence[pytest.MarkDecorator]

    @abstractmethod
    def list_cases(self) -> list[str]: ...

    def get_case_marks(self, case: str) -> Sequence[pytest.MarkDecorator]:
        return ()

    @abstractmethod
    def run_cases(self, host: Host, cases: list[str]) -> BatchResult: ...


class BatchCollector(pytest.Collector):
    def __init__(self, batch: Batch, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.batch = batch
        self.result: BatchResult | None = None
        self.has_shown_output = False
        for mark in (*batch.marks, pytest.mark.timeout(BATCH_TIMEOUT_SECONDS)):
            self.add_marker(mark)

    def collect(self) -> Iterator["BatchItem"]:
        # Listing may need a download or a build.
        if not tiers.is_selected(self):
            return
        cases = ["all"] if self.get_closest_marker("skip") else self.batch.list_cases()
        assert cases, f"{self.name} lists no case"
        for case in cases:
            item = BatchItem.from_parent(self, name=case)
            for mark in self.batch.get_case_marks(case):
                item.add_marker(mark)
            yield item

    def setup(self) -> None:
        cases = [item.name for item in self.session.items if item.parent is self]
        with tiers.open_host(self) as host:
            self.result = self.batch.run_cases(host, cases)

    def teardown(self) -> None:
        if not self.result:
            return
        # A leak, or a race in a child process, is reported without failing its case.
        has_report = re.search(SANITIZER_PATTERN, self.result.output)
        if error := "a sanitizer reported an error" if has_report else self.result.error:
            pytest.fail(f"{self.name}: {error}\n{self.result.output}", pytrace=False)


class BatchItem(pytest.Item):
    parent: BatchCollector

    def runtest(self) -> None:
        assert self.parent.result
        result = self.parent.result.cases.get(self.name, CaseResult("failed", "it did not run"))
        if result.outcome == "skipped":
            pytest.skip(result.message)
        if result.outcome == "failed":
            if not self.parent.has_shown_output:
                self.parent.has_shown_output = True
                print(self.parent.result.output)
            pytest.fail(result.message, pytrace=False)

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.nodeid.partition("::")[2].replace("::", ".")
