/* Each request has a socket of its own, so threads and forks have nothing to share or to lock. */
#include "relay.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define REQUEST_BYTES 192
#define FIRST_UNPRIVILEGED_PORT 1024
/* A frozen relay costs a program one wait in this time, and not one for each connection. */
#define LEAVE_ALONE_S 10
/* A relay that is still choosing a port can ask for more time, up to this much. */
#define MOST_WAIT_S 30

static const struct timeval SEND_WAIT = {.tv_usec = 100000}, ANSWER_WAIT = {.tv_usec = 400000};

static struct sockaddr_un relay = {.sun_family = AF_UNIX};
static socklen_t relay_length;
static char launch[64];
static _Atomic time_t ask_again_at_s;

/* The variables are read at the start, since getenv is unsafe beside another thread's setenv. */
__attribute__((constructor)) static void read_environment(void) {
    const char *name = getenv("HOCKET_SHIM_SOCKET"), *id = getenv("HOCKET_LAUNCH");
    if (!name || !id || strlen(name) >= sizeof relay.sun_path || strlen(id) >= sizeof launch)
        return;
    strcpy(launch, id);
    memcpy(relay.sun_path + 1, name, strlen(name));
    relay_length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name));
}

static time_t now_s(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec;
}

static int receive_port(int fd, long *port) {
    for (time_t give_up_at_s = now_s() + MOST_WAIT_S; now_s() < give_up_at_s;) {
        char answer[8] = "";
        if (recv(fd, answer, sizeof answer - 1, 0) < 0)
            return -1;
        if (strcmp(answer, "wait")) {
            *port = strtol(answer, NULL, 10);
            return 0;
        }
    }
    errno = EAGAIN;
    return -1;
}

/* `port` keeps its value unless the relay answers. If it is NULL, no answer is awaited. */
static void exchange(const char *request, long *port) {
    if (!relay_length || now_s() < ask_again_at_s)
        return;
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    /* Binding to a family alone has the kernel invent a name, to which the relay can answer. */
    int failed = bind(fd, (const struct sockaddr *)&relay, sizeof relay.sun_family) ||
                 setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &SEND_WAIT, sizeof SEND_WAIT) ||
                 setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &ANSWER_WAIT, sizeof ANSWER_WAIT) ||
                 connect(fd, (const struct sockaddr *)&relay, relay_length) ||
                 send(fd, request, strlen(request), MSG_NOSIGNAL) < 0 ||
                 (port && receive_port(fd, port));
    if (failed && errno == EAGAIN)
        ask_again_at_s = now_s() + LEAVE_ALONE_S;
    close(fd);
}

uint16_t relay_open(const struct connection *connection) {
    char source[INET_ADDRSTRLEN], destination[INET_ADDRSTRLEN];
    char request[REQUEST_BYTES];
    long port = 0;
    inet_ntop(AF_INET, &connection->source, source, sizeof source);
    inet_ntop(AF_INET, &connection->destination, destination, sizeof destination);
    snprintf(request, sizeof request, "open %s %s %" PRIuPTR " %s %s %d %d", launch,
             connection->protocol, connection->id, source, destination,
             connection->destination_port, connection->source_port);
    exchange(request, &port);
    if (connection->source_port || port < FIRST_UNPRIVILEGED_PORT || port > UINT16_MAX)
        return 0;
    return (uint16_t)port;
}

bool relay_probes(void) {
    char request[REQUEST_BYTES];
    long answer = 0;
    snprintf(request, sizeof request, "listen %s", launch);
    exchange(request, &answer);
    return answer == 1;
}

void relay_close(uintptr_t id) {
    char request[REQUEST_BYTES];
    snprintf(request, sizeof request, "close %s %" PRIuPTR, launch, id);
    exchange(request, NULL);
}
