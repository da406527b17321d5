/* A libibverbs.so.1 with no device, which is also its own provider. */
#include "model_verbs.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>

_Atomic int refuses_labels, timeouts, paths_set, objects;
char own_gid[INET6_ADDRSTRLEN] = "::ffff:10.0.0.1";

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **bad) {
    (void)qp, (void)work, (void)bad;
    return 0;
}

struct ibv_context context = {.ops.post_send = post_send};

int set_init(struct ibv_qp_attr *attr, unsigned access) {
    *attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .qp_access_flags = access};
    return IBV_QP_STATE | IBV_QP_ACCESS_FLAGS;
}

/* Fills in a path to `peer` as NCCL does, and says how it is passed to ibv_modify_qp. */
int set_path(struct ibv_qp_attr *attr, const char *peer, uint32_t label, uint32_t psn) {
    *attr = (struct ibv_qp_attr){
        .qp_state = IBV_QPS_RTR,
        .dest_qp_num = 0xABCDEF,
        .rq_psn = psn,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .ah_attr.is_global = 1,
        .ah_attr.grh = {.flow_label = label, .hop_limit = 255, .traffic_class = 106},
    };
    inet_pton(AF_INET6, peer, attr->ah_attr.grh.dgid.raw);
    return IBV_QP_STATE | IBV_QP_AV | IBV_QP_DEST_QPN;
}

int set_state(struct ibv_qp_attr *attr, enum ibv_qp_state state) {
    *attr = (struct ibv_qp_attr){.qp_state = state};
    return IBV_QP_STATE;
}

int source_port(const struct ibv_qp *qp) { return ((const struct model_qp *)qp)->source_port; }

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask) {
    struct model_qp *model = (struct model_qp *)qp;
    if (model->is_moving)
        abort();
    if (mask & IBV_QP_AV) {
        uint32_t label = attr->ah_attr.grh.flow_label;
        paths_set++;
        if (timeouts && timeouts--)
            return errno = ETIMEDOUT;
        if (refuses_labels && label)
            return errno = EINVAL;
        model->source_port = label ? ibv_flow_label_to_udp_sport(label) : 0;
    }
    if (mask & IBV_QP_STATE)
        qp->state = attr->qp_state;
    return 0;
}

int ibv_query_gid(struct ibv_context *device, uint8_t port, int index, union ibv_gid *gid) {
    (void)device, (void)port, (void)index;
    return !inet_pton(AF_INET6, own_gid, gid->raw);
}

static void *allocate(size_t size) {
    objects++;
    return calloc(1, size);
}

static int release(void *object) {
    objects--;
    free(object);
    return 0;
}

struct ibv_qp *new_queue_pair(struct ibv_context *device) {
    struct ibv_qp *qp = allocate(sizeof(struct model_qp));
    if (qp)
        *qp = (struct ibv_qp){.context = device, .qp_type = IBV_QPT_RC};
    return qp;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *shape) {
    (void)shape;
    return new_queue_pair(domain->context);
}

int ibv_destroy_qp(struct ibv_qp *qp) {
    if (((struct model_qp *)qp)->is_moving)
        abort();
    return release(qp);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *device) {
    struct ibv_pd *domain = allocate(sizeof *domain);
    if (domain)
        domain->context = device;
    return domain;
}

int ibv_dealloc_pd(struct ibv_pd *domain) { return release(domain); }

struct ibv_cq *ibv_create_cq(struct ibv_context *device, int entries, void *owner,
                             struct ibv_comp_channel *channel, int vector) {
    (void)device, (void)entries, (void)owner, (void)channel, (void)vector;
    return allocate(sizeof(struct ibv_cq));
}

int ibv_destroy_cq(struct ibv_cq *queue) { return release(queue); }

int ibv_close_device(struct ibv_context *device) {
    if (device != &context)
        free(device);
    return 0;
}
