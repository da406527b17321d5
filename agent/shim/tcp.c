/* Reports each TCP connection. Where probes have found a source port, it binds that one first. */
#include "relay.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* A call that may not block is held for less than a second, and most of that is for its port. */
#define BRIEF_CHOICE_MS 900
#define BRIEF_CALL_MS 950
/* Older headers lack this option, by which a socket narrows the kernel's range for itself. */
#define LOCAL_PORT_RANGE 51

/* Both families keep the port in the same place, so `v4.sin_port` serves for either. */
union endpoint {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* An IPv6 socket speaks IPv4 to a mapped address. For any other address, this gives 0.0.0.0. */
static struct in_addr ipv4_of(const union endpoint *end) {
    struct in_addr address = {INADDR_ANY};
    if (end->any.sa_family == AF_INET)
        address = end->v4.sin_addr;
    else if (end->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&end->v6.sin6_addr))
        address.s_addr = end->v6.sin6_addr.s6_addr32[3];
    return address;
}

static bool is_tcp(int fd) {
    int protocol = 0;
    socklen_t length = sizeof protocol;
    return !getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &length) && protocol == IPPROTO_TCP;
}

/* Programs call connect again to learn how the first call went, and that opens nothing. */
static bool is_unconnected(int fd) {
    struct tcp_info info = {0};
    socklen_t length = sizeof info;
    return !getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) && info.tcpi_state == TCP_CLOSE;
}

static bool may_block(int fd) {
    struct timeval timeout = {0};
    socklen_t length = sizeof timeout;
    (void)getsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, &length);
    return !(fcntl(fd, F_GETFL) & O_NONBLOCK) && !timeout.tv_sec && !timeout.tv_usec;
}

static bool has_own_range(int fd) {
    uint32_t range = 0;
    socklen_t length = sizeof range;
    return !getsockopt(fd, IPPROTO_IP, LOCAL_PORT_RANGE, &range, &length) && range;
}

static bool read_own_end(int fd, union endpoint *own, struct connection *connection) {
    socklen_t length = sizeof *own;
    if (getsockname(fd, &own->any, &length))
        return false;
    connection->source = ipv4_of(own);
    connection->source_port = ntohs(own->v4.sin_port);
    return true;
}

/* Returns whether this call opens a TCP connection to another host, over IPv4. */
static bool describe(int fd, const struct sockaddr *to, socklen_t length, struct connection *out) {
    union endpoint peer = {0};
    struct stat file;
    if (!to || !is_tcp(fd) || !is_unconnected(fd) || fstat(fd, &file))
        return false;
    memcpy(&peer, to, length < sizeof peer ? length : sizeof peer);
    *out = (struct connection){
        .protocol = IPPROTO_TCP,
        .id = file.st_ino, /* By this the relay finds the socket in /proc, so close has no hook. */
        .destination = ipv4_of(&peer),
        .destination_port = ntohs(peer.v4.sin_port),
    };
    uint32_t destination = ntohl(out->destination.s_addr);
    return destination != INADDR_ANY && destination >> 24 != IN_LOOPBACKNET;
}

static void take_probed_port(int fd, struct connection *connection, int64_t until_ms) {
    union endpoint own = {0};
    if (!read_own_end(fd, &own, connection))
        return;
    uint16_t port = relay_choose(connection, until_ms);
    if (!port || connection->source_port)
        return;
    own.v4.sin_port = htons(port);
    if (has_own_range(fd) || bind(fd, &own.any, sizeof own))
        WARN_ONCE("a port that probes had found was not free");
}

/* With _GNU_SOURCE, glibc declares the address as a union of pointers. */
int connect(int fd, __CONST_SOCKADDR_ARG to, socklen_t length) {
    static __typeof__(connect) *_Atomic real;
    int before = errno;
    struct connection connection;
    if (!real)
        real = dlsym(RTLD_NEXT, "connect");
    if (!describe(fd, to.__sockaddr__, length, &connection)) {
        errno = before;
        return real(fd, to, length);
    }
    bool is_brief = !may_block(fd);
    int64_t began_ms = now_ms();
    take_probed_port(fd, &connection, began_ms + (is_brief ? BRIEF_CHOICE_MS : LONGEST_WAIT_MS));
    int64_t left_ms = (is_brief ? began_ms : now_ms()) + BRIEF_CALL_MS - now_ms();
    errno = before;
    int result = real(fd, to, length), after = errno;
    union endpoint own = {0};
    if (!is_unconnected(fd) && read_own_end(fd, &own, &connection))
        relay_opened(&connection, now_ms() + left_ms);
    errno = after;
    return result;
}

/* The way back from a listener can be probed only from its port, which the relay must then share.
   The option is set after the call, so that a port which is taken is refused as it always was. */
int listen(int fd, int backlog) {
    static __typeof__(listen) *_Atomic real;
    int before = errno;
    if (!real)
        real = dlsym(RTLD_NEXT, "listen");
    if (real(fd, backlog))
        return -1;
    if (is_tcp(fd) && relay_probes())
        (void)setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int));
    errno = before;
    return 0;
}
