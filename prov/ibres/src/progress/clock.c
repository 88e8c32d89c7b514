/* The clock of a domain's timeouts, which stands still during a SIGSTOP. */
#include "internal.h"

/* The progress thread reads the clock more often than this, unless stopped. */
#define MAX_CLOCK_STEP IBRES_S

/* Between updates, all threads only read the clock's state. */
#define UPDATE_INTERVAL (16 * IBRES_MS)

static IBRES_OUTLINE ibres_time update_clock(struct ibres_progress *progress)
{
	ibres_time reading, step, now;

	pthread_mutex_lock(&progress->clock_mutex);
	reading = ibres_read_clock();
	step = reading - progress->last_clock_reading;
	if (step > MAX_CLOCK_STEP)
		progress->stopped_time += step - MAX_CLOCK_STEP;
	progress->last_clock_reading = reading;
	now = reading - progress->stopped_time;
	pthread_mutex_unlock(&progress->clock_mutex);
	return now;
}

ibres_time ibres_progress_get_time(struct ibres_progress *progress)
{
	/* In this order, stopped_time is current if last_reading is recent. */
	ibres_time last_reading = progress->last_clock_reading;
	ibres_time stopped_time = progress->stopped_time;
	ibres_time reading = ibres_read_clock();

	if (unlikely(reading - last_reading > UPDATE_INTERVAL))
		return update_clock(progress);
	return reading - stopped_time;
}
