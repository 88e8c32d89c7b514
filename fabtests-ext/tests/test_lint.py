"""Formatters and static analyzers. The slow ones run as prepare marks, so on idle cores."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from harness.commands import CommandError, run_command
from harness.paths import BUILD, TOP
from harness.provision import (
    CONDA_MISSING,
    call_shell_function,
    has_conda,
    install_conda_environment,
    run_once,
)
from tests.tiers import prepare

pytestmark = pytest.mark.lint

LINT_BUILD = Path(f"{BUILD}-lint")

TEST_SOURCES = ["fabtests-ext/*.c", "*/test/*.c"]
PRODUCT_SOURCES = ["*.c", *(f":!{pattern}" for pattern in TEST_SOURCES)]

# clang's path-sensitive analyzer takes nine tenths of clang-tidy's time. Without --full, it
# skips the tests and explores fewer states of each function.
ANALYZER_LIMIT = [
    f"--extra-arg={word}" for word in ("-Xclang", "-analyzer-config", "-Xclang", "max-nodes=10000")
]
TIDY_RUNS = {
    "product": (PRODUCT_SOURCES, ANALYZER_LIMIT),
    "tests": (TEST_SOURCES, ["--checks=-clang-analyzer-*", "--extra-arg=-Wno-error"]),
    "deep": (["*.c"], []),
}


def list_sources(*patterns):
    """Return the files that are committed or about to be."""
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *patterns]
    paths = [TOP / name for name in run_command(command).splitlines()]
    return [path for path in paths if path.is_file() and not path.is_symlink()]


def run_tool(command):
    """Return the tool's findings, or an empty string if it succeeds."""
    try:
        run_command(command)
    except CommandError as error:
        findings = re.sub(
            r"(?m)^(\d+ warnings? generated\.|.*] .* Processing file .*)\n", "", error.output
        )
        return findings or str(error)
    return ""


def fail_on_findings(findings):
    if findings:
        pytest.fail(findings, pytrace=False)


@run_once
def build_with_werror():
    # bear records only the commands that it sees run.
    shutil.rmtree(LINT_BUILD, ignore_errors=True)
    options = ["--enable-werror", "CFLAGS=-O2 -fno-lto"]
    call_shell_function("configure_build", *options, environment={"IBRES_BUILD": LINT_BUILD})
    make = f"make -s -k -C {LINT_BUILD} -j{os.cpu_count()} >/dev/null"
    # Some warnings need optimization, which the tests are spared.
    script = f"{make} all && {make} check TESTS= CFLAGS='-O0 -fno-lto'"
    database = LINT_BUILD / "compile_commands.json"
    return run_tool(["bear", "--force-wrapper", "--output", database, "--", "sh", "-c", script])


@run_once
def run_clang_tidy(name):
    patterns, options = TIDY_RUNS[name]
    build_with_werror()
    source_list = LINT_BUILD / f"{name}-sources"
    source_list.write_text("\0".join(map(str, list_sources(*patterns))))
    mpi_headers = run_command(["pkg-config", "--variable=includedir", "ompi-c"]).strip()
    return run_tool(
        [
            *("xargs", "-0", "-a", source_list, "-n", 1, "-P", os.cpu_count()),
            *("clang-tidy-22", "--quiet", "-p", LINT_BUILD),
            *(f"--extra-arg=-I{TOP}/{directory}" for directory in ("util", "prov/ibres/include")),
            *(f"--extra-arg=-isystem{mpi_headers}", *options),
        ]
    )


@run_once
def run_mypy():
    sources = [path for path in list_sources("*.py") if not path.name.startswith("test_")]
    return run_tool([sys.executable, "-m", "mypy", *sources])


@pytest.mark.packages("bear")
@prepare(build_with_werror)
def test_build_with_werror():
    fail_on_findings(build_with_werror())


@pytest.mark.packages("clang-format-22")
def test_clang_format():
    fail_on_findings(
        run_tool(["clang-format-22", "--dry-run", "--Werror", *list_sources("*.[ch]")])
    )


@pytest.mark.packages("bear", "clang-tidy-22", "libclang-rt-22-dev")
@pytest.mark.packages("libopenmpi-dev", "libsimgrid-dev", "libucx-dev")
@pytest.mark.timeout(7200)
@pytest.mark.parametrize(
    "name",
    [
        *(pytest.param(name, marks=prepare(run_clang_tidy, name)) for name in ("product", "tests")),
        pytest.param("deep", marks=pytest.mark.full),
    ],
)
def test_clang_tidy(name):
    fail_on_findings(run_clang_tidy(name))


@pytest.mark.packages("shellcheck")
def test_shellcheck():
    first_line = re.compile(rb"#!.*sh\n|# shellcheck shell=")
    scripts = [path for path in list_sources() if first_line.match(path.read_bytes())]
    fail_on_findings(run_tool(["shellcheck", *scripts]))


@pytest.mark.parametrize("arguments", ["check", "format --check"])
def test_ruff(arguments):
    if not has_conda():
        pytest.skip(CONDA_MISSING)
    ruff = install_conda_environment("ruff") / "bin/ruff"
    fail_on_findings(run_tool([ruff, *arguments.split(), *list_sources("*.py")]))


@pytest.mark.packages("mypy")
@prepare(run_mypy)
def test_mypy():
    fail_on_findings(run_mypy())


def test_include_direction():
    fail_on_findings(run_tool([sys.executable, TOP / "scripts/check_includes.py"]))
