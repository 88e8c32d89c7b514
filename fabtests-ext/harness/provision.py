"""Installs packages and builds, by calling the shell functions that do so."""

import functools
import shutil
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar, cast

from harness.commands import Argument, Environment, run_command
from harness.paths import BUILD, CACHE, TOP

CONDA_MISSING = 'needs micromamba on PATH; see "Installation" in the Mamba manual'

Function = TypeVar("Function", bound=Callable[..., Any])


def run_once(function: Function) -> Function:
    """Cache the result or exception for each argument list. Concurrent callers wait for it."""
    futures: dict[Hashable, Future[Any]] = {}
    lock = threading.Lock()

    @functools.wraps(function)
    def wrapper(*arguments: Hashable) -> Any:
        with lock:
            is_first_call = arguments not in futures
            future = futures.setdefault(arguments, Future())
        if is_first_call:
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)
        return future.result()

    return cast(Function, wrapper)


def call_shell_function(
    name: str,
    *arguments: Argument,
    library: Path = TOP / "scripts/common.sh",
    environment: Environment | None = None,
) -> str:
    """Call a function of scripts/common.sh or of library, and return its stdout."""
    script = '. scripts/common.sh; . "$1"; "${@:2}"'
    return run_command(
        ["bash", "-euo", "pipefail", "-c", script, name, library, name, *arguments],
        {"IBRES_BUILD": BUILD, "IBRES_CACHE": CACHE, **(environment or {})},
    ).strip()


@run_once
def install_packages(*packages: str) -> None:
    """Install those of the Debian packages that are missing."""
    call_shell_function("need_packages", *packages)


@run_once
def build_provider() -> None:
    call_shell_function("build_provider")


@run_once
def build_tests() -> None:
    call_shell_function("build_tests")


def has_conda() -> bool:
    return shutil.which("micromamba") is not None


@run_once
def install_conda_environment(name: str) -> Path:
    """Return the prefix of an environment that scripts/conda.sh defines."""
    return Path(call_shell_function("need_conda_env", name, library=TOP / "scripts/conda.sh"))
