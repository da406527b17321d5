/* mlx5dv_modify_qp_udp_sport needs DEVX and the firmware's capability rts2rts_qp_udp_sport, and no
 * public call tells of either. So it is tried on a queue pair of our own, which sends nothing. */
#include "provider.h"
#include "relay.h"

#include <dlfcn.h>

#define VERBS_VERSION "IBVERBS_1.1"
#define MLX5_VERSION "MLX5_1.17"
#define MOST_CONTEXTS 256

/* A trial's slot is claimed first and filled after, so no lock is needed. */
static struct trial {
    const struct ibv_context *_Atomic context;
    _Atomic enum { UNFINISHED, FAILED, PASSED } verdict;
} trials[MOST_CONTEXTS];

/* Looks in the library that made the context, under whatever name it was loaded. */
static void *from_provider(const struct ibv_context *context, const char *name,
                           const char *version, int flags) {
    Dl_info provider;
    void *library, *symbol = NULL;
    if (dladdr((void *)context->ops.post_send, &provider) &&
        (library = dlopen(provider.dli_fname, RTLD_LAZY | RTLD_NOLOAD | flags))) {
        symbol = dlvsym(library, name, version);
        dlclose(library);
    }
    return symbol;
}

/* A program that opens libibverbs privately, as NCCL does, hides it from RTLD_NEXT. The provider
 * depends on that very library. */
void *real_verb(const struct ibv_context *context, const char *name) {
    void *verb = dlvsym(RTLD_NEXT, name, VERBS_VERSION);
    return verb ? verb : from_provider(context, name, VERBS_VERSION, 0);
}

static bool connect_to_itself(struct ibv_qp *qp, const struct ibv_ah_attr *path) {
    struct ibv_qp_attr attr = {
        .port_num = path->port_num,
        .ah_attr = *path,
        .path_mtu = IBV_MTU_256,
        .dest_qp_num = qp->qp_num,
    };
    const struct {
        enum ibv_qp_state state;
        int mask;
    } steps[] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
        {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                          IBV_QP_MAX_QP_RD_ATOMIC},
    };
    for (size_t step = 0; step < sizeof steps / sizeof *steps; step++) {
        attr.qp_state = steps[step].state;
        if (REAL(qp->context, ibv_modify_qp)(qp, &attr, IBV_QP_STATE | steps[step].mask))
            return false;
    }
    return true;
}

/* It shares no domain or queue with the program. Every libibverbs has these verbs. */
static bool passes_trial(struct ibv_context *context, const struct ibv_ah_attr *path,
                         set_port_call *set_port) {
    struct ibv_pd *domain = REAL(context, ibv_alloc_pd)(context);
    struct ibv_cq *queue = REAL(context, ibv_create_cq)(context, 1, NULL, NULL, 0);
    struct ibv_qp_init_attr shape = {
        .send_cq = queue,
        .recv_cq = queue,
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
    };
    struct ibv_qp *qp = domain && queue ? REAL(context, ibv_create_qp)(domain, &shape) : NULL;
    bool has_passed = qp && connect_to_itself(qp, path) && !set_port(qp, FIRST_PORT);
    if (qp)
        REAL(context, ibv_destroy_qp)(qp);
    if (queue)
        REAL(context, ibv_destroy_cq)(queue);
    if (domain)
        REAL(context, ibv_dealloc_pd)(domain);
    return has_passed;
}

static void keep_verdict(const struct ibv_context *context, bool has_passed) {
    for (struct trial *trial = trials; trial < trials + MOST_CONTEXTS; trial++) {
        const struct ibv_context *none = NULL;
        if (atomic_compare_exchange_strong(&trial->context, &none, context)) {
            trial->verdict = has_passed ? PASSED : FAILED;
            return;
        }
    }
}

set_port_call *port_setter(struct ibv_context *context, const struct ibv_ah_attr *to_itself) {
    /* The mover's thread may call it at any time, so the provider must never be unloaded. */
    set_port_call *set_port = (set_port_call *)from_provider(
        context, "mlx5dv_modify_qp_udp_sport", MLX5_VERSION, RTLD_NODELETE);
    if (!set_port)
        return NULL;
    for (const struct trial *trial = trials; trial < trials + MOST_CONTEXTS; trial++)
        if (trial->context == context && trial->verdict != UNFINISHED)
            return trial->verdict == PASSED ? set_port : NULL;
    if (!relay_wants_moves())
        return NULL;
    bool has_passed = passes_trial(context, to_itself, set_port);
    keep_verdict(context, has_passed);
    return has_passed ? set_port : NULL;
}

void forget_trial(const struct ibv_context *context) {
    for (struct trial *trial = trials; trial < trials + MOST_CONTEXTS; trial++)
        if (trial->context == context) {
            trial->verdict = UNFINISHED;
            trial->context = NULL;
        }
}
