/* The queue pairs whose ports the relay may change, and the thread that changes them.
 *
 * A call about a queue pair waits only while that very one is being moved, which is one command to
 * the NIC. For one that was never added, it does nothing. */
#pragma once

#include "provider.h"
#include "relay.h"

#pragma GCC visibility push(hidden)

/* Starts the thread, unless it runs already. Returns whether it runs. */
bool mover_start(void);

/* The queue pair starts paused. Returns false if there is no memory for it. */
bool mover_add(struct ibv_qp *qp, const struct connection *connection, set_port_call *set_port);

/* Between these two, the thread neither touches the queue pair nor speaks of it. */
void mover_pause(const struct ibv_qp *qp);
void mover_resume(const struct ibv_qp *qp);

/* The relay has not heard of the queue pair, so the thread is to tell it. */
void mover_retell(const struct ibv_qp *qp);

void mover_forget(const struct ibv_qp *qp);

/* Returns one of a device's queue pairs, or NULL if it has none. */
const struct ibv_qp *mover_any_of(const struct ibv_context *context);

#pragma GCC visibility pop
