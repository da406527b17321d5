/* Requests to this server's relay. They can change errno, and are safe in any thread or child. */
#pragma once

#include <netinet/in.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* A relay that is still choosing a port can hold a blocking call for this long. */
#define LONGEST_WAIT_MS 30000
#define MESSAGE_BYTES 256

struct connection {
    int protocol;
    uintptr_t id; /* It tells this connection from the others of its process. */
    struct in_addr source, destination;
    uint16_t source_port; /* This is 0 until the program, the relay or the kernel has chosen. */
    uint16_t destination_port;
    /* The rest are a queue pair's. */
    uint8_t traffic_class;
    uint32_t peer_queue_pair;
    bool is_movable;
    bool is_light; /* It sends only acknowledgements and the like. */
};

int64_t now_ms(void);

/* Returns the source port to give a connection, or 0 to leave the choice where it was. */
uint16_t relay_choose(const struct connection *connection, int64_t until_ms);

/* Returns whether the relay was told. */
bool relay_opened(const struct connection *connection, int64_t until_ms);

void relay_closed(uintptr_t queue_pair);

/* Whether the relay probes the paths of this program's connections. */
bool relay_probes(void);

/* Whether the controller would move this program's queue pairs. */
bool relay_wants_moves(void);

/* Returns a socket to the relay that never blocks, or -1. */
int relay_connect(void);

/* These write a request about one connection, or one with only two numbers. */
void write_request(char *request, const char *verb, const struct connection *connection,
                   int64_t number);
void write_brief(char *request, const char *verb, int64_t id, int error);

/* Tells the user why connections are not steered. */
void warn_unsteered(const char *cause);

#define WARN_ONCE(cause)                                                                           \
    do {                                                                                           \
        static atomic_flag said = ATOMIC_FLAG_INIT;                                                \
        if (!atomic_flag_test_and_set(&said))                                                      \
            warn_unsteered(cause);                                                                 \
    } while (0)

#pragma GCC visibility pop
