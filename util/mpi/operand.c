#include "operand.h"

#include "datatype.h"
#include "interpose.h"
#include <limits.h>
#include <stdckdint.h>
#include <stdlib.h>
#include <sys/param.h>

#define GIBIBYTE (1 << 30)

MPI_Count get_vector_count(const struct vector *vector, int index)
{
	return vector->is_large ? ((const MPI_Count *) vector->counts)[index] :
				  ((const int *) vector->counts)[index];
}

static MPI_Aint get_displacement(const struct vector *vector, int index)
{
	return vector->is_large ?
		       ((const MPI_Aint *) vector->displacements)[index] :
		       ((const int *) vector->displacements)[index];
}

MPI_Count get_byte_count(struct buffer buffer)
{
	MPI_Count size;

	if (!buffer.count)
		return 0;
	if (buffer.count < 0 || buffer.type == MPI_DATATYPE_NULL ||
	    PMPI_Type_size_x(buffer.type, &size) ||
	    ckd_mul(&size, size, buffer.count))
		return -1;
	return size;
}

bool is_operand_valid(const struct operand *operand)
{
	struct buffer buffer = operand->buffer;

	if (!buffer.vector || !operand->block_count)
		return !operand->block_count || get_byte_count(buffer) >= 0;
	if (!buffer.vector->counts || !buffer.vector->displacements)
		return false;
	buffer.count = 0;
	for (int i = 0; i < operand->block_count; i++) {
		MPI_Count count = get_vector_count(buffer.vector, i);

		if (count < 0)
			return false;
		buffer.count = MAX(buffer.count, count);
	}
	return get_byte_count(buffer) >= 0;
}

static void *advance_by_elements(struct buffer buffer, MPI_Aint element_count)
{
	MPI_Aint lower_bound, extent = 0;

	if (buffer.count > 0 && buffer.type != MPI_DATATYPE_NULL)
		PMPI_Type_get_extent(buffer.type, &lower_bound, &extent);
	return (void *) ((uintptr_t) buffer.data + element_count * extent);
}

struct buffer get_block(struct buffer buffer, int index)
{
	MPI_Aint displacement = index * buffer.count;

	if (buffer.vector) {
		buffer.count = get_vector_count(buffer.vector, index);
		displacement = get_displacement(buffer.vector, index);
		buffer.vector = NULL;
	}
	buffer.data = advance_by_elements(buffer, displacement);
	return buffer;
}

/* Displacements may be negative, so offsets count from the lowest. */
static void locate_contiguous_blocks(struct operand *operand)
{
	const struct vector *vector = operand->buffer.vector;
	MPI_Aint lowest = 0;
	int size;

	PMPI_Type_size(operand->buffer.type, &size);
	for (int i = 0; i < operand->block_count; i++) {
		if (get_vector_count(vector, i))
			lowest = MIN(lowest, get_displacement(vector, i));
	}
	for (int i = 0; i < operand->block_count; i++) {
		MPI_Count count = get_vector_count(vector, i);

		operand->blocks[i] = (struct fi_ibres_block){
			count ? (get_displacement(vector, i) - lowest) * size :
				0,
			count * size};
	}
	operand->bytes =
		(void *) ((uintptr_t) operand->buffer.data + lowest * size);
}

/* The program may free its datatype before a nonblocking call completes. */
static void retain_type(struct buffer *buffer)
{
	if (buffer->type != MPI_DATATYPE_NULL &&
	    !PMPI_Type_contiguous(1, buffer->type, &buffer->type))
		PMPI_Type_commit(&buffer->type);
}

static bool allocate_packed_copy(struct operand *operand)
{
	size_t offset = 0;

	operand->packed_blocks =
		calloc(operand->block_count, sizeof(*operand->packed_blocks));
	operand->bytes = NULL;
	if (!operand->packed_blocks)
		return false;
	retain_type(&operand->buffer);
	for (int i = 0; i < operand->block_count; i++) {
		struct buffer block = get_block(operand->buffer, i);
		size_t length = get_byte_count(block);

		operand->packed_blocks[i] = block;
		if (operand->blocks)
			operand->blocks[i] =
				(struct fi_ibres_block){offset, length};
		offset += length;
	}
	operand->bytes = malloc(MAX(offset, 1));
	return operand->bytes;
}

bool prepare_operand(struct operand *operand, bool must_pack)
{
	if (!operand->block_count)
		return true;
	operand->bytes = operand->buffer.data;
	if (operand->buffer.vector) {
		operand->blocks =
			malloc(operand->block_count * sizeof(*operand->blocks));
		if (!operand->blocks)
			return false;
	}
	if (must_pack || !is_contiguous_type(operand->buffer.type))
		return allocate_packed_copy(operand);
	if (operand->buffer.vector)
		locate_contiguous_blocks(operand);
	return true;
}

/* MPI_Pack cannot count the bytes of this element, so a collective copies it.
 */
static int convert_large_element(struct buffer element, char *bytes,
				 MPI_Count size, bool is_pack)
{
	int lengths[] = {size / GIBIBYTE, size % GIBIBYTE}, ret;
	MPI_Aint offsets[] = {0, size - lengths[1]};
	MPI_Datatype types[] = {MPI_DATATYPE_NULL, MPI_PACKED}, packed;

	PMPI_Type_contiguous(GIBIBYTE, MPI_PACKED, &types[0]);
	PMPI_Type_create_struct(2, lengths, offsets, types, &packed);
	PMPI_Type_commit(&packed);
	ret = is_pack ? NEXT(MPI_Allgather)(element.data, 1, element.type,
					    bytes, 1, packed, MPI_COMM_SELF) :
			NEXT(MPI_Allgather)(bytes, 1, packed, element.data, 1,
					    element.type, MPI_COMM_SELF);
	PMPI_Type_free(&packed);
	PMPI_Type_free(&types[0]);
	return ret;
}

/* In parts, since MPI counts packed bytes in an int. Advances *bytes. */
static int convert_block(struct buffer block, char **bytes, bool is_pack,
			 MPI_Comm comm)
{
	MPI_Count size = block.count ? get_byte_count(block) / block.count : 0;
	int ret = MPI_SUCCESS;

	while (size && block.count && !ret) {
		int count = MIN(block.count, MAX(INT_MAX / size, 1));
		int position = 0;

		if (size > INT_MAX)
			ret = convert_large_element(block, *bytes, size,
						    is_pack);
		else if (is_pack)
			ret = PMPI_Pack(block.data, count, block.type, *bytes,
					count * size, &position, comm);
		else
			ret = PMPI_Unpack(*bytes, count * size, &position,
					  block.data, count, block.type, comm);
		*bytes += count * size;
		block.data = advance_by_elements(block, count);
		block.count -= count;
	}
	return ret;
}

static int convert_operand(const struct operand *operand, bool is_pack,
			   MPI_Comm comm)
{
	char *bytes = operand->bytes;
	int ret = MPI_SUCCESS;

	for (int i = 0;
	     operand->packed_blocks && i < operand->block_count && !ret; i++)
		ret = convert_block(operand->packed_blocks[i], &bytes, is_pack,
				    comm);
	return ret;
}

int pack_operand(const struct operand *operand, MPI_Comm comm)
{
	return convert_operand(operand, true, comm);
}

int unpack_operand(const struct operand *operand, MPI_Comm comm)
{
	return convert_operand(operand, false, comm);
}

void free_operand(struct operand *operand)
{
	if (operand->blocks)
		free(operand->blocks);
	if (!operand->packed_blocks)
		return;
	if (operand->buffer.type != MPI_DATATYPE_NULL)
		PMPI_Type_free(&operand->buffer.type);
	free(operand->packed_blocks);
	free(operand->bytes);
}
