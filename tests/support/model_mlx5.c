/* A libmlx5.so.1 with no NIC. Its call refuses what the real one does, by rdma-core's source. */
#include "model_verbs.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

_Atomic int has_capability = 1, command_us, timeouts_after_effect, commands_begun;

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **bad) {
    (void)qp, (void)work, (void)bad;
    return 0;
}

/* ibv_close_device frees it, so the address sanitizer sees any use after that. */
struct ibv_context *open_mlx5(void) {
    struct ibv_context *device = malloc(sizeof *device);
    if (device)
        *device = (struct ibv_context){.ops.post_send = post_send, .cmd_fd = 1};
    return device;
}

int mlx5dv_modify_qp_udp_sport(struct ibv_qp *qp, uint16_t port) {
    struct model_qp *model = (struct model_qp *)qp;
    if (qp->qp_type != IBV_QPT_RC || qp->state != IBV_QPS_RTS || !has_capability)
        return EOPNOTSUPP;
    model->is_moving = 1;
    commands_begun++;
    nanosleep(&(struct timespec){command_us / 1000000, command_us % 1000000 * 1000L}, NULL);
    if (qp->context->cmd_fd != 1)
        abort();
    model->source_port = port;
    model->is_moving = 0;
    return timeouts_after_effect && timeouts_after_effect-- ? ETIMEDOUT : 0;
}
