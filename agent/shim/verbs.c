/* Gives a RoCEv2 queue pair the flow label from which its NIC derives the relay's source port.
 * Posting and polling go straight to the provider, through the device context's own pointers. */
#include "mover.h"

#include <errno.h>
#include <string.h>

#define ROCE_PORT 4791
#define LOW_BITS 14
#define LOW_MASK ((1u << LOW_BITS) - 1)

/* What this thread has done lately. NCCL sets up a connection's queue pairs in one thread. */
static _Thread_local bool has_queried_gid;
static _Thread_local const struct ibv_qp *just_initialised; /* No GID has been queried since. */
static _Thread_local struct connection to_retry; /* Its call failed, and may be made again. */

/* The kernel folds a label's upper bits onto its low ones. Label 0 leaves the choice to it. */
static uint16_t port_of(uint32_t label) {
    return label ? (uint16_t)(FIRST_PORT | ((label ^ label >> LOW_BITS) & LOW_MASK)) : 0;
}

/* One upper bit is set, and cancelled by the fold, so that no port needs label 0. */
static uint32_t label_of(uint16_t port) { return 1u << LOW_BITS | ((port & LOW_MASK) ^ 1); }

static bool ipv4_of(const union ibv_gid *gid, struct in_addr *address) {
    static const uint8_t MAPPED[12] = {[10] = 0xFF, [11] = 0xFF};
    memcpy(address, gid->raw + sizeof MAPPED, sizeof *address);
    return !memcmp(gid->raw, MAPPED, sizeof MAPPED);
}

/* NCCL's receiver sends only clear-to-send messages. It knows its peer beforehand, and so takes
 * each queue pair from INIT straight to RTR. The sender first queries its GID, to tell the peer.
 * That is so in the source of NCCL 2.19, 2.21, 2.27 and 2.30, and of the HPC-X plugin.
 * Other programs order their calls as they like, so the attributes must also be NCCL's. */
static bool is_nccl_receiver(const struct ibv_qp *qp, const struct ibv_qp_attr *attr) {
    return qp == just_initialised && has_queried_gid && attr->rq_psn == 0 &&
           attr->max_dest_rd_atomic == 1 && attr->min_rnr_timer == 12 &&
           attr->ah_attr.grh.hop_limit == 255;
}

static bool has_nccl_access(const struct ibv_qp_attr *attr, int mask) {
    unsigned writes = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    return (mask & IBV_QP_ACCESS_FLAGS) &&
           (attr->qp_access_flags & writes) == IBV_ACCESS_REMOTE_WRITE;
}

/* Returns whether the queue pair leads to another NIC over IPv4. */
static bool describe(const struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask,
                     struct connection *out, union ibv_gid *own) {
    const struct ibv_ah_attr *path = &attr->ah_attr;
    *out = (struct connection){
        .protocol = IPPROTO_UDP,
        .id = (uintptr_t)qp,
        .source_port = port_of(path->grh.flow_label),
        .destination_port = ROCE_PORT,
        .traffic_class = path->grh.traffic_class,
        .peer_queue_pair = (mask & IBV_QP_DEST_QPN) ? attr->dest_qp_num : 0,
        .is_light = is_nccl_receiver(qp, attr),
    };
    __typeof__(ibv_query_gid) *query_gid = REAL(qp->context, ibv_query_gid);
    if (!path->is_global || !ipv4_of(&path->grh.dgid, &out->destination) || !query_gid ||
        query_gid(qp->context, path->port_num, path->grh.sgid_index, own) ||
        !ipv4_of(own, &out->source)) {
        WARN_ONCE("a queue pair has no IPv4 GID, as with IPv6 or InfiniBand, and is not seen");
        return false;
    }
    return out->source.s_addr != out->destination.s_addr;
}

/* A port that the program chose is never changed. */
static set_port_call *way_to_move(const struct ibv_qp *qp, const struct ibv_ah_attr *path,
                                  const union ibv_gid *own) {
    if (path->grh.flow_label || (qp->qp_type != IBV_QPT_RC && qp->qp_type != IBV_QPT_UC))
        return NULL;
    struct ibv_ah_attr to_itself = *path;
    to_itself.grh.dgid = *own;
    set_port_call *set_port = port_setter(qp->context, &to_itself);
    return set_port && mover_start() ? set_port : NULL;
}

static uint16_t choose_port(const struct connection *connection) {
    const struct connection *last = &to_retry;
    if (last->id == connection->id && last->destination.s_addr == connection->destination.s_addr)
        return last->source_port;
    return relay_choose(connection, now_ms() + LONGEST_WAIT_MS);
}

static int modify_labelled(__typeof__(ibv_modify_qp) *modify, struct ibv_qp *qp,
                           const struct ibv_qp_attr *attr, int mask, uint16_t port) {
    /* The caller's structure ends sooner if it was built with older headers. */
    size_t older_size = offsetof(struct ibv_qp_attr, rate_limit);
    struct ibv_qp_attr labelled = {0};
    memcpy(&labelled, attr, (mask & IBV_QP_RATE_LIMIT) ? sizeof *attr : older_size);
    labelled.ah_attr.grh.flow_label = label_of(port);
    return modify(qp, &labelled, mask);
}

static int set_path(__typeof__(ibv_modify_qp) *modify, struct ibv_qp *qp, struct ibv_qp_attr *attr,
                    int mask, struct connection *connection, int before) {
    uint16_t port = connection->source_port ? 0 : choose_port(connection);
    errno = before;
    int result;
    if (port < FIRST_PORT) {
        result = modify(qp, attr, mask);
    } else {
        connection->source_port = port;
        result = modify_labelled(modify, qp, attr, mask, port);
        /* Only these can be the label's fault. NCCL retries others, such as ETIMEDOUT, itself. */
        if (result == EINVAL || result == EOPNOTSUPP) {
            connection->source_port = 0;
            errno = before;
            if (!(result = modify(qp, attr, mask))) {
                WARN_ONCE("the NIC refuses flow labels");
                errno = before;
            }
        }
    }
    to_retry = result ? *connection : (struct connection){0};
    return result;
}

static void report(struct ibv_qp *qp, struct connection *connection, set_port_call *set_port) {
    if (set_port && !mover_add(qp, connection, set_port))
        connection->is_movable = false;
    if (!relay_opened(connection, now_ms() + LONGEST_WAIT_MS))
        mover_retell(qp);
}

static void report_end(const struct ibv_qp *qp) {
    mover_forget(qp);
    relay_closed((uintptr_t)qp);
}

static bool ends_connection(const struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask) {
    return (mask & IBV_QP_STATE) && qp->state >= IBV_QPS_RTR &&
           (attr->qp_state == IBV_QPS_RESET || attr->qp_state == IBV_QPS_ERR);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask) {
    int before = errno;
    struct connection connection;
    __typeof__(ibv_modify_qp) *modify = REAL(qp->context, ibv_modify_qp);
    if (!modify)
        return ENOSYS;
    if ((mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_INIT)
        just_initialised = has_nccl_access(attr, mask) ? qp : NULL;
    union ibv_gid own;
    bool is_steered = (mask & IBV_QP_AV) && describe(qp, attr, mask, &connection, &own);
    set_port_call *set_port = is_steered ? way_to_move(qp, &attr->ah_attr, &own) : NULL;
    connection.is_movable = set_port;
    /* A light queue pair is worth following only where it can be moved off a link that fails. */
    is_steered = is_steered && (set_port || !connection.is_light);
    bool is_ending = ends_connection(qp, attr, mask);

    mover_pause(qp);
    errno = before;
    int result =
        is_steered ? set_path(modify, qp, attr, mask, &connection, before) : modify(qp, attr, mask);
    int after = errno;
    if (!result && is_ending)
        report_end(qp);
    else if (!result && (mask & IBV_QP_AV))
        mover_forget(qp);
    if (!result && is_steered && connection.source_port)
        report(qp, &connection, set_port);
    mover_resume(qp);
    errno = after;
    return result;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid) {
    int before = errno;
    __typeof__(ibv_query_gid) *query = REAL(context, ibv_query_gid);
    has_queried_gid = true;
    just_initialised = NULL;
    errno = query ? before : ENOSYS;
    return query ? query(context, port_num, index, gid) : -1;
}

int ibv_destroy_qp(struct ibv_qp *qp) {
    int before = errno;
    __typeof__(ibv_destroy_qp) *destroy = REAL(qp->context, ibv_destroy_qp);
    /* Afterwards, another thread's new queue pair could have the same address. */
    report_end(qp);
    to_retry.id = 0;
    errno = before;
    return destroy ? destroy(qp) : ENOSYS;
}

/* A program need not destroy its queue pairs first, and none may be moved afterwards. */
int ibv_close_device(struct ibv_context *context) {
    int before = errno;
    __typeof__(ibv_close_device) *close_device = REAL(context, ibv_close_device);
    for (const struct ibv_qp *qp; (qp = mover_any_of(context));)
        report_end(qp);
    forget_trial(context);
    errno = close_device ? before : ENOSYS;
    return close_device ? close_device(context) : -1;
}
