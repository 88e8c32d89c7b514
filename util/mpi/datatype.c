#include "datatype.h"

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* The families of operations that MPI allows on a type. */
enum {
	ORDER = 1 << 0,
	ARITHMETIC = 1 << 1,
	BITWISE = 1 << 2,
	LOGICAL = 1 << 3,
	REAL = ORDER | ARITHMETIC,
	INTEGER = REAL | BITWISE | LOGICAL,
};

/* kind is any datatype of the right class; the MPI supplies the size. */
static const struct basic_type {
	MPI_Datatype type;
	enum fi_datatype kind;
	unsigned families;
} basic_types[] = {
	{MPI_DOUBLE, FI_FLOAT, REAL},
	{MPI_INT, FI_INT8, INTEGER},
	{MPI_BYTE, FI_UINT8, BITWISE},
	{MPI_CHAR, FI_INT8, 0},
	{MPI_FLOAT, FI_FLOAT, REAL},
	{MPI_LONG, FI_INT8, INTEGER},
	{MPI_LONG_LONG, FI_INT8, INTEGER},
	{MPI_SHORT, FI_INT8, INTEGER},
	{MPI_SIGNED_CHAR, FI_INT8, INTEGER},
	{MPI_INT8_T, FI_INT8, INTEGER},
	{MPI_INT16_T, FI_INT8, INTEGER},
	{MPI_INT32_T, FI_INT8, INTEGER},
	{MPI_INT64_T, FI_INT8, INTEGER},
	{MPI_UNSIGNED, FI_UINT8, INTEGER},
	{MPI_UNSIGNED_LONG, FI_UINT8, INTEGER},
	{MPI_UNSIGNED_LONG_LONG, FI_UINT8, INTEGER},
	{MPI_UNSIGNED_SHORT, FI_UINT8, INTEGER},
	{MPI_UNSIGNED_CHAR, FI_UINT8, INTEGER},
	{MPI_UINT8_T, FI_UINT8, INTEGER},
	{MPI_UINT16_T, FI_UINT8, INTEGER},
	{MPI_UINT32_T, FI_UINT8, INTEGER},
	{MPI_UINT64_T, FI_UINT8, INTEGER},
	{MPI_C_BOOL, FI_UINT8, LOGICAL},
	{MPI_C_FLOAT_COMPLEX, FI_FLOAT_COMPLEX, ARITHMETIC},
	{MPI_C_DOUBLE_COMPLEX, FI_FLOAT_COMPLEX, ARITHMETIC},
	{MPI_LONG_DOUBLE, FI_LONG_DOUBLE, REAL},
	{MPI_PACKED, FI_UINT8, 0},
	{MPI_INTEGER, FI_INT8, REAL | BITWISE},
	{MPI_INTEGER4, FI_INT8, REAL | BITWISE},
	{MPI_INTEGER8, FI_INT8, REAL | BITWISE},
	{MPI_REAL, FI_FLOAT, REAL},
	{MPI_REAL4, FI_FLOAT, REAL},
	{MPI_REAL8, FI_FLOAT, REAL},
	{MPI_DOUBLE_PRECISION, FI_FLOAT, REAL},
	{MPI_COMPLEX, FI_FLOAT_COMPLEX, ARITHMETIC},
	{MPI_DOUBLE_COMPLEX, FI_FLOAT_COMPLEX, ARITHMETIC},
	{MPI_CHARACTER, FI_UINT8, 0},
	{MPI_LOGICAL, FI_UINT8, 0}, /* compilers differ on .TRUE. */
};

static const struct {
	enum fi_datatype kind;
	int size;
	enum fi_datatype datatype;
} sized_types[] = {
	{FI_FLOAT, 8, FI_DOUBLE},
	{FI_FLOAT, 4, FI_FLOAT},
	{FI_INT8, 4, FI_INT32},
	{FI_INT8, 8, FI_INT64},
	{FI_INT8, 2, FI_INT16},
	{FI_INT8, 1, FI_INT8},
	{FI_UINT8, 4, FI_UINT32},
	{FI_UINT8, 8, FI_UINT64},
	{FI_UINT8, 2, FI_UINT16},
	{FI_UINT8, 1, FI_UINT8},
	{FI_FLOAT_COMPLEX, 8, FI_FLOAT_COMPLEX},
	{FI_FLOAT_COMPLEX, 16, FI_DOUBLE_COMPLEX},
	{FI_LONG_DOUBLE, sizeof(long double), FI_LONG_DOUBLE},
};

static const struct {
	MPI_Op mpi;
	enum fi_op op;
	unsigned family;
} ops[] = {
	{MPI_SUM, FI_SUM, ARITHMETIC}, {MPI_PROD, FI_PROD, ARITHMETIC},
	{MPI_MAX, FI_MAX, ORDER},      {MPI_MIN, FI_MIN, ORDER},
	{MPI_BAND, FI_BAND, BITWISE},  {MPI_LAND, FI_LAND, LOGICAL},
	{MPI_BOR, FI_BOR, BITWISE},    {MPI_LOR, FI_LOR, LOGICAL},
	{MPI_BXOR, FI_BXOR, BITWISE},  {MPI_LXOR, FI_LXOR, LOGICAL},
};

static const struct basic_type *find_basic_type(MPI_Datatype type)
{
	for (size_t i = 0;
	     i < ARRAY_SIZE(basic_types) && type != MPI_DATATYPE_NULL; i++) {
		if (basic_types[i].type == type)
			return &basic_types[i];
	}
	return NULL;
}

bool is_contiguous_type(MPI_Datatype type)
{
	return find_basic_type(type);
}

static bool translate_op(const struct basic_type *basic_type, MPI_Op mpi,
			 enum fi_op *op)
{
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++) {
		if (ops[i].mpi == mpi) {
			*op = ops[i].op;
			return ops[i].family & basic_type->families;
		}
	}
	return false;
}

bool translate_reduction(MPI_Datatype type, MPI_Op op,
			 struct fi_ibres_collective *call)
{
	const struct basic_type *basic_type = find_basic_type(type);
	int size;

	if (!basic_type || !translate_op(basic_type, op, &call->op) ||
	    PMPI_Type_size(type, &size))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(sized_types); i++) {
		if (sized_types[i].kind == basic_type->kind &&
		    sized_types[i].size == size) {
			call->datatype = sized_types[i].datatype;
			return true;
		}
	}
	return false;
}
