/* With -DLIBRARY, a library that starts MPI as it is loaded, as one with a static C++ environment does. The loader
 * holds its lock meanwhile, which a new thread needs. Otherwise, a program that loads the library that its argument names. */
#include "check.h"

#ifdef LIBRARY
static void add_up(void) {
  int sum = rank + 1;
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
  CHECK(sum == triangle(ranks));
}

__attribute__((constructor)) static void begin(void) { start(MPI_THREAD_SINGLE), add_up(); }

void end(void) { add_up(), MPI_Finalize(); }
#else
int main(int argc, char **argv) {
  void *library = dlopen(argv[1], RTLD_NOW);
  CHECK(library);
  ((void (*)(void))dlsym(library, "end"))();
}
#endif
