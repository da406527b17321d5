/* Binds a TCP socket to the source port that the relay names, just before it connects. */
#include "relay.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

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

static void choose_port(int fd, const struct sockaddr *to, socklen_t to_length) {
    union endpoint own = {0}, peer = {0};
    socklen_t own_length = sizeof own;
    struct stat file;
    if (!to || !is_tcp(fd))
        return;
    memcpy(&peer, to, to_length < sizeof peer ? to_length : sizeof peer);
    struct in_addr destination = ipv4_of(&peer);
    if (destination.s_addr == INADDR_ANY || ntohl(destination.s_addr) >> 24 == IN_LOOPBACKNET)
        return;
    if (getsockname(fd, &own.any, &own_length) || fstat(fd, &file))
        return;
    uint16_t port = relay_open(&(struct connection){
        .protocol = "tcp",
        .id = file.st_ino, /* By this the relay finds the socket in /proc, so close has no hook. */
        .source = ipv4_of(&own),
        .destination = destination,
        .destination_port = ntohs(peer.v4.sin_port),
        .source_port = ntohs(own.v4.sin_port),
    });
    own.v4.sin_port = htons(port);
    if (port)
        (void)bind(fd, &own.any, own_length); /* If this fails, the kernel chooses as usual. */
}

/* With _GNU_SOURCE, glibc declares the address as a union of pointers. */
int connect(int fd, __CONST_SOCKADDR_ARG to, socklen_t length) {
    static __typeof__(connect) *_Atomic real;
    int before = errno;
    if (!real)
        real = dlsym(RTLD_NEXT, "connect");
    choose_port(fd, to.__sockaddr__, length);
    errno = before;
    return real(fd, to, length);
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
