#include "delayed_action.h"

#include "support/check.h"

#include <pthread.h>
#include <unistd.h>

#define DELAY_US 20000

static pthread_t thread;
static void (*pending_action)(void);

static void *run_after_delay(void *unused)
{
	usleep(DELAY_US);
	pending_action();
	return NULL;
}

void start_delayed_action(void (*action)(void))
{
	pending_action = action;
	MUST(-pthread_create(&thread, NULL, run_after_delay, NULL));
}

void join_delayed_action(void)
{
	MUST(-pthread_join(thread, NULL));
}
