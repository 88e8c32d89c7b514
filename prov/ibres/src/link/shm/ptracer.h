/* Permission for CMA under Yama. Needs no lock. */
#ifndef IBRES_LINK_SHM_PTRACER_H
#define IBRES_LINK_SHM_PTRACER_H

#include <sys/types.h>

/* The value of kernel.yama.ptrace_scope, or 0 if the kernel has no Yama. */
int ibres_read_ptrace_scope(void);

/* The nearest ancestor that is the daemon of a known job launcher, or 0. */
pid_t ibres_find_launcher(void);

/*
 * With a ptrace_scope of 1, lets the launcher's descendants use CMA on this
 * process. That replaces any earlier PR_SET_PTRACER, so only the first call
 * in each process acts.
 */
void ibres_allow_cma_within_job(void);

#endif
