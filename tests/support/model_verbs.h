/* What the models of libibverbs and libmlx5 share. */
#pragma once

#include <infiniband/verbs.h>
#include <stdatomic.h>

struct model_qp {
    struct ibv_qp qp;
    _Atomic uint16_t source_port; /* It is 0 where the NIC would derive it from the numbers. */
    /* A call that finds this set has raced a move, and aborts the program. */
    atomic_bool is_moving;
};

struct ibv_qp *new_queue_pair(struct ibv_context *device);
