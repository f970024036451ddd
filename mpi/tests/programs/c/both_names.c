/* A tool that takes both names of MPI_Init_thread, so as to see Fortran's call too. */
#define _GNU_SOURCE
#include <dlfcn.h>

int PMPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
  return ((__typeof__(&PMPI_Init_thread))dlsym(RTLD_NEXT, "PMPI_Init_thread"))(argc, argv, required, provided);
}

__typeof__(PMPI_Init_thread) MPI_Init_thread __attribute__((alias("PMPI_Init_thread")));
