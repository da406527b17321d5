/* Requests to this server's relay. They can change errno, and are safe in any thread or child. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

struct connection {
    const char *protocol;
    uintptr_t id; /* It tells this connection from the others of its process. */
    struct in_addr source, destination;
    uint16_t destination_port;
    uint16_t source_port; /* This is 0 unless the program has chosen one. */
};

/* Reports a connection. Returns the source port to give it, or 0 to leave it alone. */
uint16_t relay_open(const struct connection *connection);

/* Whether the relay probes the paths of this program's connections. */
bool relay_probes(void);

void relay_close(uintptr_t id);

#pragma GCC visibility pop
