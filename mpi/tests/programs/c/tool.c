/* A profiling tool, which counts calls and prints the counts. It reaches what is beneath it by the PMPI_ names.
 * With -DNEXT it asks the loader for the next MPI_ name on first use, and with -DEARLY as it is loaded. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

#define WRAPPED(X)                                                                                                         \
  X(Init_thread, (int *a, char ***b, int c, int *d), (a, b, c, d))                                                         \
  X(Allreduce, (const void *a, void *b, int c, MPI_Datatype d, MPI_Op e, MPI_Comm f), (a, b, c, d, e, f))                  \
  X(Iscan, (const void *a, void *b, int c, MPI_Datatype d, MPI_Op e, MPI_Comm f, MPI_Request *g), (a, b, c, d, e, f, g))   \
  X(Bcast, (void *a, int b, MPI_Datatype c, int d, MPI_Comm e), (a, b, c, d, e))                                           \
  X(Comm_dup, (MPI_Comm a, MPI_Comm *b), (a, b))                                                                           \
  X(Comm_rank, (MPI_Comm a, int *b), (a, b))                                                                               \
  X(Wait, (MPI_Request *a, MPI_Status *b), (a, b))                                                                         \
  X(Finalize, (void), ())

#define LOOK_UP(name, ...) (next_##name = dlsym(RTLD_NEXT, "MPI_" #name));
#if defined(NEXT) || defined(EARLY)
#define BENEATH(name) (next_##name ? next_##name : (next_##name = dlsym(RTLD_NEXT, "MPI_" #name)))
#else
#define BENEATH(name) PMPI_##name
#endif
#define WRAP(name, parameters, arguments) \
  static int calls_##name, (*next_##name) parameters; \
  int MPI_##name parameters { return calls_##name++, BENEATH(name) arguments; }
WRAPPED(WRAP)

#ifdef EARLY
__attribute__((constructor)) static void look_up(void) { WRAPPED(LOOK_UP) }
#endif

#define FORMAT(name, ...) " " #name "=%d"
#define COUNT(name, ...) , calls_##name
__attribute__((destructor)) static void print(void) {
  if (calls_Init_thread) printf("tool:" WRAPPED(FORMAT) "\n" WRAPPED(COUNT));
}
