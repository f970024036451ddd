/* Loads the library that its first argument names only once MPI runs, as Python loads an extension, and calls its
 * cross_handles. With -DWITHOUT_MPI, MPI itself comes with that library, which starts and ends it. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#ifndef WITHOUT_MPI
#include <mpi.h>
#endif

static void call(const char *path, const char *name) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) fprintf(stderr, "%s\n", dlerror()), exit(1);
  ((void (*)(void))dlsym(library, name))();
}

int main(int argc, char **argv) {
#ifdef WITHOUT_MPI
  call(argv[1], "fortran_start"), call(argv[1], "cross_handles"), call(argv[1], "fortran_finalize");
#else
  MPI_Init(NULL, NULL), call(argv[1], "cross_handles"), MPI_Finalize();
#endif
}
