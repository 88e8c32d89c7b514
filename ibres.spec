# Build from a release tarball: rpmbuild -tb ibres-VERSION.tar.gz
Name:           ibres
Version:        0.1.0
Release:        1%{?dist}
Summary:        Resilient libfabric provider for InfiniBand and RoCE
License:        BSD-2-Clause
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  (gcc >= 16 or clang >= 22)
BuildRequires:  libatomic
BuildRequires:  make
BuildRequires:  pandoc
BuildRequires:  pkgconfig(hwloc) >= 2.5
BuildRequires:  pkgconfig(json-c) >= 0.14
BuildRequires:  pkgconfig(libbsd)
BuildRequires:  pkgconfig(libfabric) >= 1.17
BuildRequires:  pkgconfig(libibverbs)
BuildRequires:  pkgconfig(pmix)
BuildRequires:  pkgconfig(yaml-0.1)
BuildRequires:  systemtap-sdt-devel

%description
Reliable datagrams over UD with RC rendezvous, failover between rails,
host-assisted RMA, and collectives that know the switch hierarchy.

%prep
%setup -q

%build
%configure
%make_build

# There is no check section: the tests need namespaces and an emulator.
%install
%make_install modulefiledir=%{_datadir}/modulefiles
rm %{buildroot}%{_libdir}/libfabric/libibres-fi.la

%files
%license LICENSE
%doc CHANGELOG.md README.md docs examples/*.[ch]
%{_bindir}/ibres_*
%{_includedir}/fi_ext_ibres.h
%dir %{_libdir}/libfabric
%{_libdir}/libfabric/libibres-fi.so
%{_datadir}/ibres
%dir %{_datadir}/modulefiles
%{_datadir}/modulefiles/ibres
%{_mandir}/man1/ibres_*.1*
%{_mandir}/man7/fi_ibres.7*
%{_mandir}/man7/libibres-mpi.7*
