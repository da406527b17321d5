/* Only the process that owns a queue pair can change it, and the program's threads may never call
 * us again. So one thread of ours takes the relay's orders. It starts with the first queue pair
 * that can be moved, and holds the lock over no call that can wait. */
#include "mover.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define BUCKETS 1021
#define ATTEND_EVERY_MS 500

struct entry {
    struct entry *next;
    struct ibv_qp *qp;
    const struct ibv_context *context;
    struct connection connection;
    set_port_call *set_port;
    bool is_paused, is_untold;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t move_ended = PTHREAD_COND_INITIALIZER;
static struct entry *buckets[BUCKETS];
static const struct ibv_qp *moving;
static bool is_running;
static atomic_bool has_untold;
/* These two are the thread's own. */
static int channel = -1;
static struct stat channel_file;

/* The link that points to a queue pair's entry, or the null one at the end of its bucket. */
static struct entry **link_to(uintptr_t id) {
    struct entry **link = &buckets[id % BUCKETS];
    while (*link && (uintptr_t)(*link)->qp != id)
        link = &(*link)->next;
    return link;
}

/* Takes the lock. A thread that was cancelled in the wait would leave with it. */
static struct entry **lock_at_rest(const struct ibv_qp *qp) {
    int cancelling;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    pthread_mutex_lock(&lock);
    while (moving == qp)
        pthread_cond_wait(&move_ended, &lock);
    pthread_setcancelstate(cancelling, NULL);
    return link_to((uintptr_t)qp);
}

static void set_paused(const struct ibv_qp *qp, bool is_paused) {
    struct entry *entry = *lock_at_rest(qp);
    if (entry)
        entry->is_paused = is_paused;
    pthread_mutex_unlock(&lock);
}

void mover_pause(const struct ibv_qp *qp) { set_paused(qp, true); }

void mover_resume(const struct ibv_qp *qp) { set_paused(qp, false); }

void mover_retell(const struct ibv_qp *qp) {
    struct entry *entry = *lock_at_rest(qp);
    if (entry)
        has_untold = entry->is_untold = true;
    pthread_mutex_unlock(&lock);
}

bool mover_add(struct ibv_qp *qp, const struct connection *connection, set_port_call *set_port) {
    struct entry *entry = malloc(sizeof *entry);
    if (!entry)
        return false;
    struct entry **link = lock_at_rest(qp);
    *entry = (struct entry){*link, qp, qp->context, *connection, set_port, true, false};
    *link = entry;
    pthread_mutex_unlock(&lock);
    return true;
}

void mover_forget(const struct ibv_qp *qp) {
    struct entry **link = lock_at_rest(qp), *entry = *link;
    if (entry)
        *link = entry->next;
    pthread_mutex_unlock(&lock);
    free(entry);
}

const struct ibv_qp *mover_any_of(const struct ibv_context *context) {
    const struct ibv_qp *found = NULL;
    pthread_mutex_lock(&lock);
    for (int bucket = 0; bucket < BUCKETS && !found; bucket++)
        for (const struct entry *entry = buckets[bucket]; entry; entry = entry->next)
            if (entry->context == context)
                found = entry->qp;
    pthread_mutex_unlock(&lock);
    return found;
}

/* A program that closes all descriptors may reuse our number for its own data. */
static bool has_channel(void) {
    struct stat file;
    if (channel >= 0 && (fstat(channel, &file) || file.st_dev != channel_file.st_dev ||
                         file.st_ino != channel_file.st_ino))
        channel = -1;
    return channel >= 0;
}

static void close_channel(void) {
    if (has_channel())
        close(channel);
    channel = -1;
}

static bool say(const char *message) {
    if (has_channel() && send(channel, message, strlen(message), MSG_NOSIGNAL) >= 0)
        return true;
    if (errno != EAGAIN)
        close_channel();
    return false;
}

/* It is sent under the lock, so that it cannot come after the news of the queue pair's end. */
static bool tell(struct entry *entry) {
    char message[MESSAGE_BYTES];
    write_request(message, "opened", &entry->connection, (int64_t)entry->connection.id);
    entry->is_untold = entry->is_paused || !say(message);
    if (entry->is_untold)
        has_untold = true;
    return entry->is_paused || !entry->is_untold;
}

/* Returns false if the relay can take no more for now. */
static bool tell_untold(void) {
    bool is_heard = true;
    has_untold = false;
    for (int bucket = 0; bucket < BUCKETS && is_heard; bucket++) {
        pthread_mutex_lock(&lock);
        for (struct entry *entry = buckets[bucket]; entry && is_heard; entry = entry->next)
            is_heard = !entry->is_untold || tell(entry);
        pthread_mutex_unlock(&lock);
    }
    return is_heard;
}

static void mark_all_untold(void) {
    pthread_mutex_lock(&lock);
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (struct entry *entry = buckets[bucket]; entry; entry = entry->next)
            has_untold = entry->is_untold = true;
    pthread_mutex_unlock(&lock);
}

/* Called with the lock, which it gives up while the NIC works. Returns 0 or an errno. */
static int set_port(struct entry *entry, uint16_t port) {
    moving = entry->qp;
    pthread_mutex_unlock(&lock);
    int error = entry->set_port(entry->qp, port);
    /* A command that timed out may yet have been carried out. */
    if (error)
        (void)entry->set_port(entry->qp, entry->connection.source_port);
    pthread_mutex_lock(&lock);
    moving = NULL;
    pthread_cond_broadcast(&move_ended);
    return error;
}

/* An order names the present port too, since a new queue pair may have an old one's address. */
static void move(uintptr_t id, unsigned from, uint16_t to) {
    pthread_mutex_lock(&lock);
    struct entry *entry = *link_to(id);
    int error = !entry                                  ? ENOENT
                : entry->is_paused                      ? EBUSY
                : entry->connection.source_port != from ? ESTALE
                                                        : set_port(entry, to);
    if (error) {
        char message[MESSAGE_BYTES];
        write_brief(message, "refused", (int64_t)id, error);
        say(message);
    } else {
        entry->connection.source_port = to;
        tell(entry);
    }
    pthread_mutex_unlock(&lock);
}

static void take_order(void) {
    char order[MESSAGE_BYTES];
    ssize_t length = has_channel() ? recv(channel, order, sizeof order - 1, 0) : -1;
    order[length < 0 ? 0 : length] = '\0';
    long long id;
    unsigned from, to;
    if (!strcmp(order, "retell"))
        mark_all_untold();
    else if (sscanf(order, "move %20lld %6u %6u", &id, &from, &to) == 3 && to >= FIRST_PORT &&
             to <= UINT16_MAX)
        move((uintptr_t)id, from, (uint16_t)to);
}

/* It goes on saying so, for a relay that has taken a dead one's place. */
static void attend(void) {
    char message[MESSAGE_BYTES];
    if (!has_channel() && (channel = relay_connect()) >= 0)
        (void)fstat(channel, &channel_file);
    write_brief(message, "attend", 0, 0);
    say(message);
}

/* After pthread_exit in the main thread, a process lasts for as long as any other thread does. */
static bool is_last_thread(void) {
    char line[512] = "", state;
    int threads;
    FILE *file = fopen("/proc/self/stat", "re");
    if (!file)
        return false;
    const char *fields = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    return fields &&
           sscanf(fields, ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %d",
                  &state, &threads) == 2 &&
           state == 'Z' && threads == 2;
}

static void *serve(void *unused) {
    pthread_setname_np(pthread_self(), "hocket-mover");
    while (!is_last_thread()) {
        attend();
        for (int64_t until_ms = now_ms() + ATTEND_EVERY_MS, left_ms;
             (left_ms = until_ms - now_ms()) > 0;) {
            bool is_held_back = has_untold && !tell_untold();
            struct pollfd wait = {has_channel() ? channel : -1, POLLIN, 0};
            if (is_held_back)
                wait.events |= POLLOUT;
            if (poll(&wait, 1, (int)left_ms) > 0 && (wait.revents & POLLIN))
                take_order();
            else if (wait.revents & (POLLERR | POLLHUP))
                close_channel();
        }
    }
    return unused;
}

/* The thread inherits a mask of all signals, so it never runs a handler of the program's. */
bool mover_start(void) {
    pthread_mutex_lock(&lock);
    if (!is_running) {
        pthread_t thread;
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        is_running = !pthread_create(&thread, NULL, serve, NULL);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        if (is_running)
            pthread_detach(thread);
    }
    bool runs = is_running;
    pthread_mutex_unlock(&lock);
    return runs;
}

/* The parent's queue pairs stay the parent's. Their entries may be half written, and are left
 * unread, so a fork need not wait for the lock. */
static void start_afresh_in_child(void) {
    int before = errno;
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&move_ended, NULL);
    if (is_running)
        memset(buckets, 0, sizeof buckets);
    moving = NULL;
    has_untold = is_running = false;
    close_channel();
    errno = before;
}

__attribute__((constructor)) static void prepare_for_forks(void) {
    pthread_atfork(NULL, NULL, start_afresh_in_child);
}
