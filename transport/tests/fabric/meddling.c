/* strict.c, but at each step of its start it meddles with the process as real providers do. */
#define fi_getinfo strict_getinfo
#define fi_fabric strict_fabric
#include "strict.c"
#undef fi_getinfo
#undef fi_fabric

#include <fenv.h>
#include <signal.h>

static void on_signal(int number) {}

static void *idle(void *unused) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&mutex);
    for (;;) pthread_cond_wait(&never, &mutex);
}

__attribute__((constructor)) static void meddle(void) {
    pthread_t thread;
    REQUIRE(!pthread_create(&thread, NULL, idle, NULL));
    signal(SIGTERM, on_signal), signal(SIGUSR2, on_signal), signal(SIGHUP, SIG_IGN);
    fesetround(FE_UPWARD);
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040); /* Flush to zero. */
#endif
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **out) {
    meddle();
    return strict_getinfo(version, node, service, flags, hints, out);
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **out, void *context) {
    meddle();
    return strict_fabric(attr, out, context);
}
