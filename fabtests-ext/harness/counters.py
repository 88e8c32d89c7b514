"""Parses what FI_IBRES_STATS=1 prints, to prove which link carried a job."""

import re
from collections import Counter

LINE_PATTERN = re.compile(r"ibres: pid=\d+ (?:link=)?(\w+) (.*)")


class Counters:
    """The counters in a job's output, summed over every process and rail."""

    def __init__(self, output: str) -> None:
        self._sums: Counter[tuple[str, str]] = Counter()
        for group, fields in LINE_PATTERN.findall(output):
            for name, value in re.findall(r"(?<!\S)(\w+)=(\d+)(?!\S)", fields):
                self._sums[group, name] += int(value)

    def get_sum(self, group: str, name: str) -> int:
        """group is a link, or another group of fi_ibres(7). An unopened link sums to 0."""
        return self._sums[group, name]

    def get_direct_bytes(self, link: str) -> int:
        """Return the bytes moved by RDMA over RC, or by cross-memory attach."""
        return self.get_sum(link, "read_bytes") + self.get_sum(link, "write_bytes")

    def get_carried_bytes(self, link: str) -> int:
        """Return the bytes moved in packets or directly."""
        return self.get_sum(link, "tx_bytes") + self.get_direct_bytes(link)


def remove_counter_lines(output: str) -> str:
    return re.sub(r"(?m)^ibres: pid=.*\n?", "", output)
