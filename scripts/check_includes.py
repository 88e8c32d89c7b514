#!/usr/bin/python3
"""Check that the provider's includes follow the layers of docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROVIDER = ROOT / "prov" / "ibres"

# Lowest first. A layer may include its own headers and those of earlier layers.
LAYERS = [
    "base",
    "memory",
    "link",
    "channel",
    "bulk",
    "core",
    "rndv",
    "msg",
    "rma",
    "coll",
    "worker",
    "progress",
    "api",
]

INCLUDE_PATTERN = re.compile(r'#\s*include\s*["<]([^">]+)[">]')


def get_rank(path: Path) -> int:
    """Return the layer index of a path relative to src/ or include/."""
    if len(path.parts) == 1:
        return 0
    # core/ embeds each protocol's state, so those headers count as core/'s.
    if path.name == "state.h":
        return min(LAYERS.index(path.parts[0]), LAYERS.index("core"))
    return LAYERS.index(path.parts[0])


def find_error(path: Path, header: str) -> str | None:
    """Return why path must not include header, or None if it may."""
    if header.startswith("infiniband/") and path.parts[:2] != ("link", "verbs"):
        return "only link/verbs may include verbs"
    if ".." in Path(header).parts:
        return "another directory's header must be in include/"
    is_shared = (PROVIDER / "include" / header).exists()
    if is_shared and get_rank(Path(header)) > get_rank(path):
        return "it belongs to a higher layer"
    return None


def find_errors() -> Iterator[str]:
    for directory in PROVIDER / "src", PROVIDER / "include":
        for file in sorted(directory.rglob("*.[ch]")):
            for header in INCLUDE_PATTERN.findall(file.read_text()):
                if error := find_error(file.relative_to(directory), header):
                    yield f"{file.relative_to(ROOT)} includes {header}: {error}"


if __name__ == "__main__":
    sys.exit("\n".join(find_errors()) or 0)
