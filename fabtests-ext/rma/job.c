/* Tests of RMA and atomics that need several processes. */
#include "jobs.h"
#include "support/process_group.h"

int main(int argc, char **argv)
{
	static const struct job jobs[] = {
		{"passive-target", run_passive_target, 2},
		{"dead-target", run_dead_target, 3},
		{"counter", run_counter, 8},
		{"shmem", run_shmem, 4},
		{"stencil", run_stencil, 2},
		{"multiply", run_multiply, 2},
	};

	return run_job(jobs, ARRAY_SIZE(jobs), argc, argv);
}
