/* A libibverbs.so.1 with no device, which is also its own provider. Its address is 10.0.0.1. */
#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

int refuses_labels;

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **bad) {
    (void)qp, (void)work, (void)bad;
    return 0;
}

static struct ibv_context context = {.ops.post_send = post_send};

struct ibv_qp *new_queue_pair(void) {
    struct ibv_qp *qp = malloc(sizeof *qp);
    if (qp)
        *qp = (struct ibv_qp){.context = &context};
    return qp;
}

/* Fills in the attributes of a path to `peer`, and says how they are passed to ibv_modify_qp. */
int set_path(struct ibv_qp_attr *attr, const char *peer, uint32_t label) {
    attr->ah_attr = (struct ibv_ah_attr){.is_global = 1, .grh.flow_label = label};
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
