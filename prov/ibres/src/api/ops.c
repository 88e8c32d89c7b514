/* Operation tables that stay valid under later libfabric headers. */
#include "provider.h"

ssize_t ibres_nosys(void)
{
	return -FI_ENOSYS;
}

/* Its first word, the size, is 0. */
void *ibres_nosys_ops[IBRES_OPS_WORDS] = {
	[1 ... IBRES_OPS_WORDS - 1] = IBRES_NOSYS,
};

void ibres_complete_ops(void *table[IBRES_OPS_WORDS])
{
	size_t size = 0;

	for (size_t i = 1; i < IBRES_OPS_WORDS; i++) {
		if (table[i])
			size = (i + 1) * sizeof(*table);
		else
			table[i] = IBRES_NOSYS;
	}
	memcpy((void *) table, &size, sizeof(size));
}

void ibres_complete_fid(void *words[IBRES_FID_WORDS])
{
	for (size_t i = sizeof(struct fid) / sizeof(*words);
	     i < IBRES_FID_WORDS; i++) {
		if (!words[i])
			words[i] = (void *) ibres_nosys_ops;
	}
}
