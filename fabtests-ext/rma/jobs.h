/* The jobs. Each function runs on every rank. */
#ifndef RMA_JOBS_H
#define RMA_JOBS_H

void run_passive_target(void);
void run_dead_target(void);
void run_counter(void);
void run_shmem(void);
void run_stencil(void);
void run_multiply(void);

#endif
