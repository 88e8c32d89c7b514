ACLOCAL_AMFLAGS = -I config

AM_CPPFLAGS = -D_GNU_SOURCE $(FABRIC_CFLAGS)
AM_CFLAGS = -std=c23 -pthread -Wall -Wextra -Wno-unused-parameter -Wshadow \
	-Wformat=2 -Wundef -Wvla -Wwrite-strings -Wstrict-prototypes \
	-Wmissing-prototypes $(WERROR)

check_PROGRAMS =
noinst_PROGRAMS =
CLEANFILES =
EXTRA_DIST = CHANGELOG.md CONTRIBUTING.md LICENSE README.md debian docs scripts \
	ibres.spec pyproject.toml fabtests-ext/harness fabtests-ext/lab \
	fabtests-ext/mpi fabtests-ext/suites fabtests-ext/tests \
	fabtests-ext/conftest.py fabtests-ext/demo.py

TESTS =

include prov/ibres/Makefile.include
include prov/ibres/test/Makefile.include
include util/Makefile.include
include util/tools/qualify/Makefile.include
include fabtests-ext/support/Makefile.include
include fabtests-ext/bench/Makefile.include
include fabtests-ext/functional/Makefile.include
include fabtests-ext/faults/Makefile.include
include fabtests-ext/collective/Makefile.include
include fabtests-ext/rma/Makefile.include
include fabtests-ext/strict/Makefile.include
include fabtests-ext/cuda/Makefile.include
include examples/Makefile.include
include man/Makefile.include
