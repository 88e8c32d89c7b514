"""Installs what is committed in each way that users do, and runs an MPI job over it."""

import os
import re
import tempfile
from pathlib import Path

import pytest

from harness.commands import make_isolated_command, run_command
from harness.mpi import install_mpi
from harness.paths import EXT, TOP
from harness.provision import call_shell_function

pytestmark = [
    pytest.mark.native,
    pytest.mark.full,
    pytest.mark.skipif(os.geteuid() != 0, reason="becoming another user needs root"),
    pytest.mark.packages("clang-22", "libclang-rt-22-dev", "llvm-22", "debhelper", "git"),
]

MAKE_ENVIRONMENT = {"MAKEFLAGS": f"-j{os.cpu_count()}"}
CONFIGURE_AC = (TOP / "configure.ac").read_text()

# The optimization and hardening that RPM distributions build with. Debian's rpm has only -O2 -g.
RPM_CFLAGS = (
    "-O2 -g -flto=auto -ffat-lto-objects -fexceptions -Wall -Werror=format-security"
    " -D_FORTIFY_SOURCE=3 -fstack-protector-strong -fstack-clash-protection"
)
RPM_LDFLAGS = "-Wl,-z,relro -Wl,-z,now -Wl,--as-needed"

MACHINE_SPEC = """\
Name: machine
Version: 1
Release: 1
Summary: What this machine provides
License: None
Provides: {}
%description
%files
"""


@pytest.fixture(scope="module")
def scratch():
    """A directory outside the checkout that every user can read, with the checked job in it."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o755)
        install_mpi("openmpi4").compile_program(directory / "job", EXT / "mpi/checked-job.c")
        yield directory


def run_job(scratch, variables, prefix=()):
    command = [
        *prefix,
        *("setpriv", "--reuid", 65534, "--regid", 65534, "--clear-groups"),
        *("env", "-i", "HOME=/tmp", "PATH=/usr/bin:/bin", *variables),
        *("ibres_run", "mpiexec.openmpi", "--oversubscribe", "-n", 2, "./job", 100000),
    ]
    assert "every byte right" in run_command(make_isolated_command(command), directory=scratch)


def run_job_from_package(scratch, root):
    # An overlay in the job's mount namespace leaves the machine unchanged.
    script = f'mount -t overlay overlay -o lowerdir={root}/usr:/usr /usr && exec "$@"'
    run_job(scratch, [], prefix=["sh", "-c", script, "sh"])


def configure(source, *options):
    build = Path(f"{source}-build")
    build.mkdir()
    options = ["-q", "--enable-werror", f"--prefix={source}-installed", *options]
    run_command([source / "configure", *options], directory=build)


def install_and_run_job(source):
    run_command(["make", "-s", "-C", f"{source}-build", "install"], MAKE_ENVIRONMENT)
    prefix = f"{source}-installed"
    variables = [f"PATH={prefix}/bin:/usr/bin:/bin", f"FI_PROVIDER_PATH={prefix}/lib/libfabric"]
    run_job(source.parent, variables)


@pytest.fixture(scope="module")
def clone(scratch):
    source = scratch / "clone"
    run_command(["git", "clone", "-q", f"file://{TOP}", source])
    run_command(["autoreconf", "-fi", source])
    configure(source)
    return source


def build_tarball(clone):
    run_command(["make", "-s", "-C", f"{clone}-build", "dist"])
    [tarball] = Path(f"{clone}-build").glob("ibres-*.tar.gz")
    return tarball


def unpack_tarball(clone, name):
    source = clone.parent / name
    source.mkdir()
    run_command(["tar", "-xf", build_tarball(clone), "-C", source, "--strip-components", 1])
    return source


def test_from_a_clone(clone):
    install_and_run_job(clone)


def test_distcheck(clone):
    command = ["env", "-u", "FI_PROVIDER_PATH", "make", "-s", "-C", f"{clone}-build", "distcheck"]
    run_command(make_isolated_command(command), MAKE_ENVIRONMENT, clone.parent)


@pytest.mark.parametrize("compiler", ["gcc", "clang-22"])
def test_from_the_tarball_on_libfabric_2_headers(clone, compiler):
    library = EXT / "suites/build.sh"
    libfabric = call_shell_function("need_source", "trixie", "libfabric", library=library)
    source = unpack_tarball(clone, compiler)
    options = [f"FABRIC_CFLAGS=-isystem {libfabric}/include", "FABRIC_LIBS=-lfabric"]
    configure(source, f"CC={compiler}", *options)
    install_and_run_job(source)


def test_debian_package(scratch, clone):
    source = unpack_tarball(clone, "package")
    run_command(["dpkg-buildpackage", "-b", "-uc"], MAKE_ENVIRONMENT, source)
    run_command(["dpkg", "-x", *scratch.glob("ibres_*.deb"), scratch / "root"])
    run_job_from_package(scratch, scratch / "root")


def create_rpm_database(top, macros):
    """Debian has no RPM database, so record in one what this machine provides."""
    provides = [
        f"pkgconfig({name}) = {run_command(['pkg-config', '--modversion', name]).strip()}"
        for name in re.findall(r"PKG_CHECK_MODULES\(\[\w+\], \[([\w.-]+)", CONFIGURE_AC)
    ]
    provides.append(f"gcc = {run_command(['gcc', '-dumpversion']).strip()}")
    provides += ["libatomic", "make", "pandoc", "systemtap-sdt-devel"]
    top.mkdir()
    (top / "machine.spec").write_text(MACHINE_SPEC.format(", ".join(provides)))
    run_command(["rpmbuild", "-bb", *macros, top / "machine.spec"])
    run_command(["rpm", "-i", "--justdb", "--nodeps", *macros, *top.glob("RPMS/*/machine-*.rpm")])


@pytest.mark.packages("rpm")
def test_rpm_package(scratch, clone):
    top = scratch / "rpm"
    # Debian's libfabric searches the multiarch directory for providers.
    libdir = run_command(["pkg-config", "--variable=libdir", "libfabric"]).strip()
    definitions = [f"_topdir {top}", f"_dbpath {top}/database", f"_libdir {libdir}"]
    definitions += [f"optflags {RPM_CFLAGS}", f"build_ldflags {RPM_LDFLAGS}"]
    macros = [f"--define={definition}" for definition in definitions]
    create_rpm_database(top, macros)
    command = ["env", "-u", "CFLAGS", "rpmbuild", "-tb", *macros, build_tarball(clone)]
    assert RPM_CFLAGS in run_command(["rpm", *macros, "--eval", "%configure"])
    run_command(command, {"CC": "gcc", "HOME": scratch})
    [package] = top.glob("RPMS/*/ibres-[0-9]*.rpm")
    run_command(["bash", "-o", "pipefail", "-c", 'rpm2archive - <"$0" | tar -xz', package], {}, top)
    assert f"{{{libdir}/libfabric}}" in (top / "usr/share/modulefiles/ibres").read_text()
    assert (top / "usr/bin/ibres_qualify").exists()
    run_job_from_package(scratch, top)
