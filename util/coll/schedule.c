#include "coll/schedule.h"

#include <stdlib.h>
#include <string.h>

void ibres_schedule_cleanup(struct ibres_schedule *schedule)
{
	free(schedule->steps);
	free(schedule->extents);
	*schedule = (struct ibres_schedule){};
}

size_t ibres_step_count_segments(const struct ibres_schedule *schedule,
				 const struct ibres_step *step)
{
	size_t segment_count = 0;

	for (uint32_t i = step->first_extent; i < step->end_extent; i++)
		segment_count += schedule->extents[i].segment_count;
	return segment_count;
}

size_t ibres_step_fill_iov(const struct ibres_schedule *schedule,
			   const struct ibres_step *step,
			   const struct ibres_operands *operands,
			   struct iovec *iov)
{
	size_t count = 0;

	iov[0] = (struct iovec){};
	for (uint32_t i = step->first_extent; i < step->end_extent; i++) {
		const struct ibres_extent *extent = &schedule->extents[i];

		for (size_t segment = 0; segment < extent->segment_count;
		     segment++)
			iov[count++] = (struct iovec){
				ibres_resolve_location(
					operands,
					extent->start +
						segment * extent->stride),
				extent->length};
	}
	return count ? count : 1;
}

static inline __attribute__((always_inline)) void
copy_loop(char *to, int64_t to_stride, const char *from, int64_t from_stride,
	  size_t length, int64_t segment_count)
{
#pragma GCC unroll 4
	for (int64_t i = 0; i < segment_count; i++)
		memcpy(to + i * to_stride, from + i * from_stride, length);
}

/* With a constant length, the copy of a small block is one instruction. */
static void copy_segments(char *to, int64_t to_stride, const char *from,
			  int64_t from_stride, size_t length,
			  int64_t segment_count)
{
	/* A block that is gathered in place. */
	if (to == from && segment_count == 1)
		return;
	if (length == 4)
		copy_loop(to, to_stride, from, from_stride, 4, segment_count);
	else if (length == 8)
		copy_loop(to, to_stride, from, from_stride, 8, segment_count);
	else if (length == 16)
		copy_loop(to, to_stride, from, from_stride, 16, segment_count);
	else
		copy_loop(to, to_stride, from, from_stride, length,
			  segment_count);
}

void ibres_step_pack(const struct ibres_schedule *schedule,
		     const struct ibres_step *step,
		     const struct ibres_operands *operands, char *contiguous)
{
	for (uint32_t i = step->first_extent; i < step->end_extent; i++) {
		const struct ibres_extent *extent = &schedule->extents[i];

		copy_segments(contiguous, extent->length,
			      ibres_resolve_location(operands, extent->start),
			      extent->stride, extent->length,
			      extent->segment_count);
		contiguous += extent->length * extent->segment_count;
	}
}

void ibres_step_compute(const struct ibres_schedule *schedule,
			const struct ibres_step *step,
			const struct ibres_operands *operands)
{
	char *contiguous = ibres_resolve_location(operands, step->contiguous);

	if (step->kind == IBRES_STEP_PACK) {
		ibres_step_pack(schedule, step, operands, contiguous);
		return;
	}
	for (uint32_t i = step->first_extent; i < step->end_extent; i++) {
		const struct ibres_extent *extent = &schedule->extents[i];
		char *segments =
			ibres_resolve_location(operands, extent->start);
		size_t length = extent->length;

		if (step->kind == IBRES_STEP_UNPACK)
			copy_segments(segments, extent->stride, contiguous,
				      length, length, extent->segment_count);
		else
			ibres_combine(operands->op, operands->datatype,
				      segments, segments, contiguous, length);
		contiguous += length * extent->segment_count;
	}
}
