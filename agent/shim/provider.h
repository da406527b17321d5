/* The real verbs, and what the provider behind a device can do. Neither library is linked. */
#pragma once

#include <infiniband/verbs.h>

#pragma GCC visibility push(hidden)

#define FIRST_PORT 0xC000u

#define REAL(context, verb) ((__typeof__(verb) *)real_verb(context, #verb))

/* Changes the source port of a queue pair that is ready to send. Returns 0 or an errno. */
typedef int set_port_call(struct ibv_qp *qp, uint16_t port);

void *real_verb(const struct ibv_context *context, const char *name);

/* Returns NULL unless the device has been seen to change an open queue pair's port. The trial takes
 * `to_itself`, a path from the device to its own GID, and is made only if the relay wants moves. */
set_port_call *port_setter(struct ibv_context *context, const struct ibv_ah_attr *to_itself);

/* The context is about to be freed, and another device's may get its address. */
void forget_trial(const struct ibv_context *context);

#pragma GCC visibility pop
