/* Runs an action in another thread while the test blocks. */
#ifndef FUNCTIONAL_DELAYED_ACTION_H
#define FUNCTIONAL_DELAYED_ACTION_H

/*
 * Runs action after a delay. Tests must pass in either order; the delay only
 * makes it likely that the caller has blocked by then.
 */
void start_delayed_action(void (*action)(void));
void join_delayed_action(void);

#endif
