AC_PREREQ([2.69])
AC_INIT([ibres], [0.1.0])
AC_CONFIG_AUX_DIR([config])
AC_CONFIG_MACRO_DIRS([config])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#if __GNUC__ < 16 && __clang_major__ < 22
#error
#endif]])], [], [AC_MSG_ERROR([$CC is too old; set CC to GCC 16 or clang 22, or later])])
AM_PROG_AR
LT_INIT([disable-static])

PKG_CHECK_MODULES([FABRIC], [libfabric >= 1.17])
PKG_CHECK_MODULES([VERBS], [libibverbs])
PKG_CHECK_MODULES([BSD], [libbsd])
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.5])
PKG_CHECK_MODULES([JSON], [json-c >= 0.14])
PKG_CHECK_MODULES([YAML], [yaml-0.1])
AC_CHECK_HEADER([sys/sdt.h], [],
		[AC_MSG_ERROR([sys/sdt.h is missing; it comes with SystemTap])])

PKG_CHECK_MODULES([CRITERION], [criterion], [have_criterion=yes],
		  [have_criterion=no])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])

PKG_CHECK_MODULES([PMIX], [pmix], [PMIX_CFLAGS="$PMIX_CFLAGS -DHAVE_PMIX"],
		  [AC_MSG_WARN([without PMIx, ibres_qualify cannot run under Open MPI])])

AC_PATH_PROG([PANDOC], [pandoc])
AM_CONDITIONAL([HAVE_PANDOC], [test -n "$PANDOC"])

# Otherwise a prefetch for writing is compiled as one for reading.
AS_IF([test "$host_cpu" = x86_64], [AC_SUBST([ARCH_CFLAGS], [-mprfchw])])

# GCC would guess the target of each call through a rail's operations, wrongly.
AC_CHECK_DECL([__clang__], [],
	      [AC_SUBST([GCC_CFLAGS], [-fno-speculatively-call-stored-functions])])

AC_ARG_ENABLE([werror],
	      [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
