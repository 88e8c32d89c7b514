/* CMA writes, over a pair whose peer is the test process itself. */
#include "base/clock.h"
#include "link/shm/cma.h"

#include <criterion/criterion.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#define INCARNATION 0x1234
#define LENGTH (128 << 10)

static struct ibres_identity self = {.addr.incarnation = INCARNATION};
static struct ibres_shm shm = {.self = &self};
static struct ibres_shm_pair pair = {.shm = &shm, .addr = &self.addr};
static uint64_t cookie = INCARNATION;
static char *source, destination[LENGTH];

static void set_up(void)
{
	int fd = ibres_ring_create(&pair.out, IBRES_RING_MIN_BYTES);

	cr_assert_eq(ibres_ring_map(&pair.in, fd), 0);
	ibres_cma_allow(&pair, fd);
	close(fd);
	ibres_cma_open(&pair, getpid(), (uintptr_t) &cookie);
	cr_assert_eq(pair.pid, getpid());
	source = mmap(NULL, LENGTH, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	cr_assert_neq(source, MAP_FAILED);
	memset(source, 1, LENGTH);
}

TestSuite(cma, .init = set_up);

static int write_source(void)
{
	struct ibres_rdma_request request = {.write = true,
					     .remote = (uintptr_t) destination,
					     .length = LENGTH,
					     .sge_count = 1,
					     .sges = {{source, LENGTH}}};

	cr_assert_eq(pair.conn.ops->post(&pair.conn, &request), 0);
	return pair.conn.ops->poll_completions(&pair.conn);
}

static atomic_int fault_count, active_fault_count;

static void handle_fault(int signal_number)
{
	fault_count++;
	active_fault_count += pair.in.shared->cma_active;
	mprotect(source, LENGTH, PROT_READ);
}

Test(cma, the_source_faults_before_the_peer_would_wait_for_the_write)
{
	sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handle_fault},
		  NULL);
	mprotect(source + LENGTH - getpagesize(), getpagesize(), PROT_NONE);
	cr_assert_eq(write_source(), 1);
	cr_assert_eq(fault_count, 1);
	cr_assert_eq(active_fault_count, 0);
	cr_assert_arr_eq(destination, source, LENGTH);
}

Test(cma, a_write_checks_the_identity_once_the_last_proof_has_expired)
{
	cr_assert_eq(write_source(), 1);
	while (ibres_read_clock() < pair.identity_deadline)
		usleep(100);
	cookie++;
	source[0] = 2;
	cr_assert_eq(write_source(), -EIO);
	cr_assert_eq(destination[0], 1);
}

Test(cma, a_recent_proof_saves_the_identity_check)
{
	ibres_time start = ibres_read_clock();

	cookie++;
	pair.identity_deadline = IBRES_NEVER;
	cr_assert_eq(write_source(), 1);
	cr_assert_gt(pair.identity_deadline, start);
	cr_assert_lt(pair.identity_deadline, ibres_read_clock() + IBRES_MS);
}

Test(cma, a_write_that_misses_the_ring_proves_nothing)
{
	static struct ibres_ring_shared other_memory;

	pair.in.shared->ring_address = (uintptr_t) &other_memory;
	cr_assert_eq(write_source(), -EIO);
	cr_assert_eq(pair.identity_deadline, 0);
}
