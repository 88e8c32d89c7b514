/* The buffers of a collective as bytes, packed if their datatype needs it. */
#ifndef IBRES_MPI_OPERAND_H
#define IBRES_MPI_OPERAND_H

#include "group.h"

/* The counts and displacements of a call such as MPI_Gatherv, by rank. */
struct vector {
	const void *counts, *displacements;
	bool is_large; /* they are MPI_Count and MPI_Aint instead of int */
};

struct buffer {
	void *data;
	MPI_Count count;
	MPI_Datatype type;
	const struct vector *vector; /* replaces count, unless it is NULL */
};

/* One rank's input or output. Initialize the first two fields only. */
struct operand {
	struct buffer buffer;
	int block_count; /* 0 if this rank has no such operand */
	void *bytes;	 /* the user's memory, or the packed copy */
	struct fi_ibres_block *blocks; /* within bytes, if it has a vector */
	struct buffer *packed_blocks;  /* the user's blocks, if it is packed */
};

MPI_Count get_vector_count(const struct vector *vector, int index);

/* Returns -1 if the count or the type is invalid, or the product overflows. */
MPI_Count get_byte_count(struct buffer buffer);

/* Whether get_byte_count() accepts every block. */
bool is_operand_valid(const struct operand *operand);

/* The result has no vector. */
struct buffer get_block(struct buffer buffer, int index);

/* Sets bytes and blocks of a valid operand. Returns false if out of memory. */
bool prepare_operand(struct operand *operand, bool must_pack);

/* These return an MPI error code, and do nothing unless it is packed. */
int pack_operand(const struct operand *operand, MPI_Comm comm);
int unpack_operand(const struct operand *operand, MPI_Comm comm);

void free_operand(struct operand *operand);

#endif
