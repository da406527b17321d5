/* Requests to this server's relay. They can change errno, and are safe in any thread or child. */
#pragma once

#include <netinet/in.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* A relay that is still choosing a port can hold a blocking call for this long. */
#define LONGEST_WAIT_MS 30000

struct connection {
    int protocol;
    uintptr_t id; /* It tells this connection from the others of its process. */
    struct in_addr source, destination;
    uint16_t source_port; /* This is 0 until the program, the relay or the kernel has chosen. */
    uint16_t destination_port;
    uint8_t traffic_class;    /* These two are a queue pair's. */
    uint32_t peer_queue_pair;
};

int64_t now_ms(void);

/* Returns the source port to give a connection, or 0 to leave the choice where it was. */
uint16_t relay_choose(const struct connection *connection, int64_t until_ms);

void relay_opened(const struct connection *connection, int64_t until_ms);

void relay_closed(uintptr_t queue_pair);

/* Whether the relay probes the paths of this program's connections. */
bool relay_probes(void);

/* Tells the user why connections are not steered. */
void warn_unsteered(const char *cause);

#define WARN_ONCE(cause)                                                                           \
    do {                                                                                           \
        static atomic_flag said = ATOMIC_FLAG_INIT;                                                \
        if (!atomic_flag_test_and_set(&said))                                                      \
            warn_unsteered(cause);                                                                 \
    } while (0)

#pragma GCC visibility pop
