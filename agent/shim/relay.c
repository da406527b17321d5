/* Each request has a socket of its own, so threads and forks have nothing to share or to lock.
 * Every wait runs to a time on the clock, so signals neither shorten it nor start it again. */
#include "relay.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define FIRST_UNPRIVILEGED_PORT 1024
/* A relay that shows no sign of life for this long is taken to be frozen. */
#define SILENCE_MS 450
/* After that it gets a brief try now and then, so that a relay which only stalled is soon used. */
#define RETRY_EVERY_MS 200
#define RETRY_WAIT_MS 10

static struct sockaddr_un relay = {.sun_family = AF_UNIX};
static socklen_t relay_length;
static char launch[64];
static struct stat first_stderr;
static _Atomic int64_t last_sent_ms, retry_at_ms; /* The second is 0 while the relay answers. */

/* The variables are read at the start, since getenv is unsafe beside another thread's setenv. */
__attribute__((constructor)) static void read_environment(void) {
    const char *name = getenv("HOCKET_SHIM_SOCKET"), *id = getenv("HOCKET_LAUNCH");
    if (!name || !id || strlen(name) >= sizeof relay.sun_path || strlen(id) >= sizeof launch)
        return;
    strcpy(launch, id);
    memcpy(relay.sun_path + 1, name, strlen(name));
    relay_length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name));
    int before = errno;
    (void)fstat(STDERR_FILENO, &first_stderr);
    errno = before;
}

int64_t now_ms(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* The program may have reused descriptor 2 for its data, and a dead pipe would raise SIGPIPE. */
void warn_unsteered(const char *cause) {
    struct stat file;
    struct pollfd out = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (!fstat(STDERR_FILENO, &file) && file.st_dev == first_stderr.st_dev &&
        file.st_ino == first_stderr.st_ino && poll(&out, 1, 0) == 1 && out.revents == POLLOUT)
        dprintf(STDERR_FILENO, "hocket: some connections are not steered, since %s\n", cause);
}

static int64_t earlier(int64_t a_ms, int64_t b_ms) { return a_ms < b_ms ? a_ms : b_ms; }

/* Returns false once the time is up. A signal ends the wait early, and the caller tries again. */
static bool pause_for(int fd, short event, int64_t until_ms) {
    int64_t left_ms = until_ms - now_ms();
    if (left_ms > 0)
        (void)poll(&(struct pollfd){.fd = fd, .events = event}, 1, (int)left_ms);
    return left_ms > 0;
}

enum outcome { DONE, ABSENT, SILENT, LATE };

/* The relay's queue may hold only 10 requests. While other threads get theirs in, it is alive. */
static enum outcome send_request(int fd, const char *request, int patience_ms, int64_t until_ms) {
    int64_t began_ms = now_ms();
    while (send(fd, request, strlen(request), MSG_NOSIGNAL) < 0) {
        if (errno != EAGAIN)
            return ABSENT;
        int64_t silent_at_ms = (last_sent_ms > began_ms ? last_sent_ms : began_ms) + patience_ms;
        if (!pause_for(fd, POLLOUT, earlier(silent_at_ms, until_ms)))
            return silent_at_ms <= until_ms ? SILENT : LATE;
    }
    last_sent_ms = now_ms();
    return DONE;
}

static enum outcome receive_answer(int fd, char *answer, int patience_ms, int64_t until_ms) {
    for (int64_t silent_at_ms = now_ms() + patience_ms;;) {
        ssize_t length = recv(fd, answer, MESSAGE_BYTES - 1, 0);
        if (length >= 0) {
            answer[length] = '\0';
            retry_at_ms = 0;
            if (strcmp(answer, "wait"))
                return DONE;
            silent_at_ms = now_ms() + SILENCE_MS;
        } else if (errno != EAGAIN) {
            return ABSENT;
        } else if (!pause_for(fd, POLLIN, earlier(silent_at_ms, until_ms))) {
            return silent_at_ms <= until_ms ? SILENT : LATE;
        }
    }
}

int relay_connect(void) {
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* Binding to a family alone has the kernel invent a name, to which the relay can answer. */
    if (fd < 0 || (!bind(fd, (const struct sockaddr *)&relay, sizeof relay.sun_family) &&
                   !connect(fd, (const struct sockaddr *)&relay, relay_length)))
        return fd;
    close(fd);
    return -1;
}

/* If `answer` is NULL, none is awaited. */
static enum outcome exchange(const char *request, char *answer, int64_t until_ms) {
    int patience_ms = SILENCE_MS;
    if (retry_at_ms) {
        if (answer && now_ms() < retry_at_ms)
            return SILENT;
        patience_ms = answer ? RETRY_WAIT_MS : 0;
        if (answer)
            retry_at_ms = now_ms() + RETRY_EVERY_MS;
    }
    int fd = relay_connect();
    if (fd < 0)
        return ABSENT;
    enum outcome outcome = send_request(fd, request, patience_ms, until_ms);
    if (outcome == DONE && answer)
        outcome = receive_answer(fd, answer, patience_ms, until_ms);
    if (outcome == SILENT && patience_ms == SILENCE_MS)
        retry_at_ms = now_ms() + RETRY_EVERY_MS;
    close(fd);
    return outcome;
}

void write_request(char *request, const char *verb, const struct connection *connection,
                   int64_t number) {
    char source[INET_ADDRSTRLEN], destination[INET_ADDRSTRLEN];
    inet_ntop(AF_INET, &connection->source, source, sizeof source);
    inet_ntop(AF_INET, &connection->destination, destination, sizeof destination);
    snprintf(request, MESSAGE_BYTES, "%s %s %d %s %s %d %d %d %" PRIu32 " %d %d %" PRId64, verb,
             launch, connection->protocol, source, destination, connection->source_port,
             connection->destination_port, connection->traffic_class, connection->peer_queue_pair,
             connection->is_movable, connection->is_light, number);
}

void write_brief(char *request, const char *verb, int64_t id, int error) {
    snprintf(request, MESSAGE_BYTES, "%s %s %" PRId64 " %d", verb, launch, id, error);
}

static bool speak_of(const char *verb, const struct connection *connection, char *answer,
                     int64_t until_ms) {
    char request[MESSAGE_BYTES];
    if (!relay_length)
        return false;
    int64_t number = answer ? until_ms - now_ms() : (int64_t)connection->id;
    write_request(request, verb, connection, number);
    enum outcome outcome = exchange(request, answer, until_ms);
    if (outcome == ABSENT)
        WARN_ONCE("the relay cannot be reached");
    else if (outcome != DONE)
        WARN_ONCE("the relay did not answer in time");
    return outcome == DONE;
}

uint16_t relay_choose(const struct connection *connection, int64_t until_ms) {
    char answer[MESSAGE_BYTES], *cause;
    if (!speak_of("choose", connection, answer, until_ms))
        return 0;
    long port = strtol(answer, &cause, 10);
    if (*cause == ' ')
        warn_unsteered(cause + 1);
    return port < FIRST_UNPRIVILEGED_PORT || port > UINT16_MAX ? 0 : (uint16_t)port;
}

bool relay_opened(const struct connection *connection, int64_t until_ms) {
    return speak_of("opened", connection, NULL, until_ms);
}

void relay_closed(uintptr_t queue_pair) {
    char request[MESSAGE_BYTES];
    write_brief(request, "closed", (int64_t)queue_pair, 0);
    if (relay_length)
        exchange(request, NULL, now_ms() + SILENCE_MS);
}

static bool says_yes(const char *verb) {
    char request[MESSAGE_BYTES], answer[MESSAGE_BYTES];
    write_brief(request, verb, 0, 0);
    return relay_length && exchange(request, answer, now_ms() + 2 * SILENCE_MS) == DONE &&
           !strcmp(answer, "1");
}

bool relay_probes(void) { return says_yes("listen"); }

bool relay_wants_moves(void) { return says_yes("moves"); }
