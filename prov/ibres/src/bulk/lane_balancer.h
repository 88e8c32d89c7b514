/*
 * Keeps a busy lane group on the fabric's best paths. An RC connection stays on
 * the path that its flow hashes to, so this adds lanes on other flows, and
 * replaces those that are slow or have stopped. A lane is usually slow because
 * it shares a link.
 */
#ifndef IBRES_BULK_LANE_BALANCER_H
#define IBRES_BULK_LANE_BALANCER_H

#include "bulk/lane_group.h"

/* Call it when a lane's chunks complete, before its timer restarts. */
void ibres_balancer_record_completion(const struct ibres_lane *lane,
				      ibres_time now);

/*
 * Call it after each poll of a group whose lanes have flows. It may call the
 * owner's add_sibling() and close(), and so free the group.
 */
void ibres_balancer_run(struct ibres_lane_group *group, ibres_time now);

#endif
