/*
 * Valid traffic with bytes changed in flight. The arena, the rails and the
 * sanitizers watch every access; messages may be lost or altered.
 */
#include "core/frame.h"
#include "sim/schedule.h"

#define SEED_COUNT 400
#define MAX_ADVANCES 300

/* Covers a frame's lengths, ids and RMA iovs; the rest is payload. */
#define MAX_FRAME_HEADER_LENGTH                                                \
	(sizeof(struct ibres_cts_frame) + sizeof(struct ibres_rma_iov))

static struct sim_job job;
static uint64_t malformed_count;

static void change_bytes(uint8_t *bytes, size_t length)
{
	size_t offset = sim_below(length);

	switch (sim_below(4)) {
	case 0:
		bytes[offset] ^= 1 << sim_below(8);
		break;
	case 1:
		bytes[offset] = sim_below(IBRES_FRAME_TYPE_COUNT + 1);
		break;
	case 2:
		bytes[offset] += sim_chance(50) ? 1 : -1;
		break;
	default:
		memset(bytes + offset, sim_chance(50) ? 0xff : 0,
		       MIN(length - offset, 8));
	}
}

static void corrupt_packet(struct sim_rail *from, struct sim_packet *packet)
{
	if (sim_chance(3))
		change_bytes(packet->data, MIN(packet->length, IBRES_HEADROOM));
	if (sim_chance(1))
		packet->length = sim_below(packet->length);
}

/* Frames that start or steer a transfer are few, and matter most. */
static void corrupt_frames(struct sim_rail *from, struct sim_packet *packet)
{
	uint8_t kind = sim_header(packet)->kind;
	size_t offset = kind & IBRES_PACKET_HAS_SRC_ADDR ?
				IBRES_HEADROOM :
				sizeof(struct ibres_header);
	struct ibres_frame frame;

	if ((kind & IBRES_PACKET_TYPE_MASK) != IBRES_PACKET_DATA)
		return;
	for (; offset < packet->length; offset += frame.length) {
		memcpy(&frame, packet->data + offset, sizeof(frame));
		if (sim_chance(frame.type == IBRES_FRAME_EAGER_MIDDLE ||
					       frame.type == IBRES_FRAME_DATA ?
				       2 :
				       25))
			change_bytes(
				packet->data + offset,
				MIN(frame.length, MAX_FRAME_HEADER_LENGTH));
	}
}

static void run_corrupted(void (*tap)(struct sim_rail *, struct sim_packet *))
{
	sim_start();
	sim_job_plan(&job, sim_chance(50) ? IBRES_VERBS : 0, true);
	sim.is_corrupting = true;
	sim.tap = tap;
	for (int i = 0; i < MAX_ADVANCES && sim_job_advance(&job); i++)
		;
	sim_run_for(IBRES_S);
	for (unsigned i = 0; i < job.node_count; i++) {
		malformed_count += sim_stats(job.nodes[i])->malformed;
		sim_close(job.nodes[i]);
	}
	sim_run_for(IBRES_S);
	sim_finish();
}

static void run_with_corrupt_packets(void)
{
	run_corrupted(corrupt_packet);
}

static void run_with_corrupt_frames(void)
{
	run_corrupted(corrupt_frames);
}

Test(corruption, packets_cause_no_invalid_access)
{
	sim_for_each_seed(SEED_COUNT, run_with_corrupt_packets);
	sim_assert(malformed_count);
}

Test(corruption, frames_cause_no_invalid_access)
{
	sim_for_each_seed(SEED_COUNT, run_with_corrupt_frames);
	sim_assert(malformed_count);
}
