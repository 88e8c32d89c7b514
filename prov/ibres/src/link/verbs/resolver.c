#include "resolver.h"
#include "base/thread.h"

static void *run_call(void *argument)
{
	struct ibres_resolver *resolver = argument;

	resolver->call(resolver);
	resolver->is_finished = true;
	return NULL;
}

int ibres_resolver_start(struct ibres_resolver *resolver,
			 void (*call)(struct ibres_resolver *resolver))
{
	int ret;

	resolver->call = call;
	resolver->is_finished = false;
	ret = ibres_thread_start(&resolver->thread, "ibres-resolver", run_call,
				 resolver);
	resolver->has_thread = !ret;
	return ret;
}

void ibres_resolver_join(struct ibres_resolver *resolver)
{
	if (resolver->has_thread)
		pthread_join(resolver->thread, NULL);
	resolver->has_thread = false;
}

bool ibres_resolver_is_running(struct ibres_resolver *resolver)
{
	if (resolver->has_thread && resolver->is_finished)
		ibres_resolver_join(resolver);
	return resolver->has_thread;
}
