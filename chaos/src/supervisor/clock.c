/* Preloaded into a server, this shifts its wall clock by the seconds in the file that DOTROUTE_CLOCK names.
 * libfaketime cannot be used: it deadlocks with jemalloc, which reads the clock while it starts. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static int (*library_clock)(clockid_t, struct timespec *);
static const char *path;
static atomic_long offset, last_tick;

__attribute__((constructor)) static void start(void) {
    library_clock = dlsym(RTLD_NEXT, "clock_gettime");
    /* Redis writes its title over the environment. */
    const char *named = getenv("DOTROUTE_CLOCK");
    path = named ? strdup(named) : NULL;
}

static void read_offset(void) {
    char text[24] = {0};
    int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file >= 0) {
        if (read(file, text, sizeof text - 1) > 0) offset = atol(text);
        close(file);
    }
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int failed = library_clock ? library_clock(clock, now) : (int)syscall(SYS_clock_gettime, clock, now);
    if (!failed && clock == CLOCK_REALTIME) {
        long tick = now->tv_nsec / 50000000 + 20 * now->tv_sec;
        if (atomic_exchange(&last_tick, tick) != tick) read_offset();
        now->tv_sec += offset;
    }
    return failed;
}

int gettimeofday(struct timeval *restrict now, void *restrict zone) {
    struct timespec exact;
    int failed = clock_gettime(CLOCK_REALTIME, &exact);
    (void)zone;
    *now = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
    return failed;
}
