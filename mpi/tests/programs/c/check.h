/* What the programs share. A failed check ends the job. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define LEN(array) ((int)(sizeof(array) / sizeof *(array)))
#define FOR(i, n) for (int i = 0; i < (n); i++)
#define CHECK(claim) ((claim) ? (void)0 : fail(__FILE__, __LINE__, #claim))

static int rank, ranks;
/* Which case a loop has reached, for a failure's message. */
static __thread char context[200];
#define CASE(...) snprintf(context, sizeof context, __VA_ARGS__)

static void fail(const char *file, int line, const char *claim) {
  fprintf(stderr, "%s:%d: rank %d: not so: %s [%s]\n", file, line, rank, claim, context);
  _exit(1);
}

static void start(int level) {
  int provided;
  MPI_Init_thread(NULL, NULL, level, &provided);
  CHECK(provided >= level);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
}

/* The rank, before MPI can say. */
static int launched_as(void) {
  const char *given = getenv("PMIX_RANK") ? getenv("PMIX_RANK") : getenv("PMI_RANK");
  CHECK(given);
  return atoi(given);
}

/* The host's own function, whose calls the library does not see. */
#define HOST(name) ((__typeof__(&PMPI_##name))in_host("PMPI_" #name))

static void *in_host(const char *name) {
  Dl_info host;
  CHECK(dladdr(dlsym(RTLD_DEFAULT, "PMPI_Comm_rank"), &host));
  void *function = dlsym(dlopen(host.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name);
  CHECK(function);
  return function;
}

/* For the few cases that a host gets wrong without the library too. */
static int host_is(const char *name) {
  static char version[MPI_MAX_LIBRARY_VERSION_STRING];
  int len;
  MPI_Get_library_version(version, &len);
  return !strncmp(version, name, strlen(name));
}

static int class_of(int code) {
  MPI_Error_class(code, &code);
  return code;
}

static void finish(MPI_Request *request) { CHECK(MPI_Wait(request, MPI_STATUS_IGNORE) == MPI_SUCCESS); }

/* 1 + 2 + ... + n, which is what ranks that each give rank + 1 sum to. */
static int triangle(int n) { return n * (n + 1) / 2; }

/* Open MPI 5 has MPI-4's persistent collectives, though it says that it is MPI-3.1. */
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define HAS_PERSISTENT 1
#else
#define HAS_PERSISTENT 0
#endif

/* The thread level that a program's first argument names. */
static int level_in(char **argv) {
  CHECK(argv[1]);
  return strcmp(argv[1], "multiple") ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE;
}

static void check_sum(MPI_Comm comm) {
  int own, size, sum = 0;
  MPI_Comm_rank(comm, &own);
  MPI_Comm_size(comm, &size);
  own += 1;
  CHECK(MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS && sum == triangle(size));
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}
