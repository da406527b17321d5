/* Gives a RoCEv2 queue pair the flow label from which its NIC derives the relay's source port.
 * Posting and polling go straight to the provider, through the device context's own pointers. */
#include "relay.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <string.h>

#define VERBS_VERSION "IBVERBS_1.1"
#define ROCE_PORT 4791
#define FIRST_PORT 0xC000u
#define LOW_BITS 14
#define LOW_MASK ((1u << LOW_BITS) - 1)

#define REAL(qp, verb) ((__typeof__(verb) *)real_verb(qp, #verb))

/* A program that opens libibverbs privately, as NCCL does, hides it from RTLD_NEXT. The provider
 * that made the queue pair depends on that very library, under whatever name it was loaded. */
static void *real_verb(const struct ibv_qp *qp, const char *name) {
    Dl_info provider;
    void *verb = dlvsym(RTLD_NEXT, name, VERBS_VERSION), *library;
    if (!verb && dladdr((void *)qp->context->ops.post_send, &provider) &&
        (library = dlopen(provider.dli_fname, RTLD_LAZY | RTLD_NOLOAD))) {
        verb = dlvsym(library, name, VERBS_VERSION);
        dlclose(library);
    }
    return verb;
}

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

static uint16_t choose_port(const struct ibv_qp *qp, const struct ibv_ah_attr *path) {
    struct connection connection = {
        .protocol = "roce",
        .id = (uintptr_t)qp,
        .destination_port = ROCE_PORT,
        .source_port = port_of(path->grh.flow_label),
    };
    union ibv_gid own;
    __typeof__(ibv_query_gid) *query_gid = REAL(qp, ibv_query_gid);
    if (!path->is_global || !ipv4_of(&path->grh.dgid, &connection.destination) || !query_gid ||
        query_gid(qp->context, path->port_num, path->grh.sgid_index, &own) ||
        !ipv4_of(&own, &connection.source))
        return 0;
    return relay_open(&connection);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask) {
    int before = errno;
    __typeof__(ibv_modify_qp) *modify = REAL(qp, ibv_modify_qp);
    if (!modify)
        return ENOSYS;
    uint16_t port = (mask & IBV_QP_AV) ? choose_port(qp, &attr->ah_attr) : 0;
    if (port >= FIRST_PORT) {
        /* The caller's structure ends sooner if it was built with older headers. */
        size_t older_size = offsetof(struct ibv_qp_attr, rate_limit);
        struct ibv_qp_attr labelled = {0};
        memcpy(&labelled, attr, (mask & IBV_QP_RATE_LIMIT) ? sizeof *attr : older_size);
        labelled.ah_attr.grh.flow_label = label_of(port);
        errno = before;
        if (!modify(qp, &labelled, mask))
            return 0;
        relay_close((uintptr_t)qp);
    }
    errno = before;
    return modify(qp, attr, mask);
}

int ibv_destroy_qp(struct ibv_qp *qp) {
    int before = errno;
    __typeof__(ibv_destroy_qp) *destroy = REAL(qp, ibv_destroy_qp);
    /* Afterwards, another thread's new queue pair could have the same address. */
    relay_close((uintptr_t)qp);
    errno = before;
    return destroy ? destroy(qp) : ENOSYS;
}
