/* Puts the agent's startup folder on the PYTHONPATH of every Python in a container.
 *
 * The webhook cannot do that with a variable. It does not see the image's own PYTHONPATH, which it
 * would replace, and many commands set one of their own.
 */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STARTUP "/opt/hocket-agent/hocket/agent/startup"

/* Only an interpreter has this symbol, so a shell's variables stay as they are. */
extern void Py_Initialize(void) __attribute__((weak));

__attribute__((constructor)) static void put_startup_first(void) {
    const char *own = getenv("PYTHONPATH");
    char *joined;

    if (!Py_Initialize || (own && !strncmp(own, STARTUP, strlen(STARTUP))))
        return;
    if (!own || !*own) {
        setenv("PYTHONPATH", STARTUP, 1);
    } else if (asprintf(&joined, STARTUP ":%s", own) >= 0) {
        setenv("PYTHONPATH", joined, 1);
        free(joined);
    }
}
