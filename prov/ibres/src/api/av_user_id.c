/* FI_AV_USER_ID: what completions report in place of an entry's index. */
#include "av.h"

/* An AV that was opened with the flag reports no index. */
static fi_addr_t get_default_id(const struct ibres_av *av, fi_addr_t index)
{
	return av->flags & FI_AV_USER_ID ? FI_ADDR_NOTAVAIL : index;
}

static int reserve_index(struct ibres_av *av, fi_addr_t index)
{
	size_t capacity = MAX(2 * av->user_id_capacity, index + 1);
	fi_addr_t *ids;

	if (index < av->user_id_capacity)
		return 0;
	ids = reallocarray(av->user_ids, capacity, sizeof(*ids));
	if (!ids)
		return -FI_ENOMEM;
	for (size_t i = av->user_id_capacity; i < capacity; i++)
		ids[i] = get_default_id(av, i);
	av->user_ids = ids;
	av->user_id_capacity = capacity;
	return 0;
}

int ibres_av_set_user_id(struct ibres_av *av, fi_addr_t index, fi_addr_t id)
{
	int ret;

	ibres_optional_mutex_lock(&av->table.mutex);
	ret = reserve_index(av, index);
	if (!ret)
		av->user_ids[index] = id;
	ibres_optional_mutex_unlock(&av->table.mutex);
	return ret;
}

void ibres_av_clear_user_id(struct ibres_av *av, fi_addr_t index)
{
	if (index < av->user_id_capacity)
		ibres_av_set_user_id(av, index, get_default_id(av, index));
}

fi_addr_t ibres_av_get_source_addr(struct ibres_av *av, fi_addr_t index)
{
	fi_addr_t id;

	ibres_optional_mutex_lock(&av->table.mutex);
	id = index < av->user_id_capacity ? av->user_ids[index] :
					    get_default_id(av, index);
	ibres_optional_mutex_unlock(&av->table.mutex);
	return id;
}
