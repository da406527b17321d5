/* A libibverbs.so.1 with no device, which is also its own provider. Its address is 10.0.0.1. */
#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

int refuses_labels, timeouts, paths_set;

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **bad) {
    (void)qp, (void)work, (void)bad;
    return 0;
}

struct ibv_context context = {.ops.post_send = post_send};

struct ibv_qp *new_queue_pair(void) {
    struct ibv_qp *qp = malloc(sizeof *qp);
    if (qp)
        *qp = (struct ibv_qp){.context = &context};
    return qp;
}

int set_init(struct ibv_qp_attr *attr, unsigned access) {
    *attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .qp_access_flags = access};
    return IBV_QP_STATE | IBV_QP_ACCESS_FLAGS;
}

/* Fills in a path to `peer` as NCCL does, and says how it is passed to ibv_modify_qp. */
int set_path(struct ibv_qp_attr *attr, const char *peer, uint32_t label, uint32_t psn) {
    *attr = (struct ibv_qp_attr){
        .qp_state = IBV_QPS_RTR,
        .rq_psn = psn,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .ah_attr = {.is_global = 1, .grh = {.flow_label = label, .hop_limit = 255}},
    };
    inet_pton(AF_INET6, peer, attr->ah_attr.grh.dgid.raw);
    return IBV_QP_STATE | IBV_QP_AV;
}

/* This is 0 where the NIC would derive the port from the queue pairs' numbers. */
int source_port(const struct ibv_qp *qp) {
    return qp->handle ? ibv_flow_label_to_udp_sport(qp->handle) : 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask) {
    if (!(mask & IBV_QP_AV))
        return 0;
    paths_set++;
    if (timeouts && timeouts--)
        return errno = ETIMEDOUT;
    if (refuses_labels && attr->ah_attr.grh.flow_label)
        return errno = EINVAL;
    qp->handle = attr->ah_attr.grh.flow_label;
    return 0;
}

int ibv_query_gid(struct ibv_context *device, uint8_t port, int index, union ibv_gid *gid) {
    (void)device, (void)port, (void)index;
    return !inet_pton(AF_INET6, "::ffff:10.0.0.1", gid->raw);
}

int ibv_destroy_qp(struct ibv_qp *qp) {
    free(qp);
    return 0;
}
