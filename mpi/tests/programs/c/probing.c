/* Looks for newer functions through weak references, as a program built for several MPIs does. */
#include "check.h"

/* Under names of its own, since only some headers declare these. */
#define WEAK(own, symbol) extern void own(void) __asm__(symbol) __attribute__((weak));
#define PROBED(X) X(Allgather_c) X(Ibcast_c) X(Bcast_init) X(Comm_idup_with_info) X(Request_get_status_all) X(Request_toint) X(Session_init)
#define DECLARE(name) WEAK(plain_##name, "MPI_" #name) WEAK(shifted_##name, "PMPI_" #name)
PROBED(DECLARE)

/* The loader also binds references in a program's data. */
static void (*volatile in_data)(void) = plain_Allgather_c;

static void compare(const char *name, void (*seen)(void)) {
  Dl_info host;
  CASE("%s", name);
  CHECK(dladdr(dlsym(RTLD_DEFAULT, "PMPI_Comm_rank"), &host));
  CHECK(!seen == !dlsym(dlopen(host.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name));
}

int main(void) {
  compare("MPI_Allgather_c", in_data);
#define COMPARE(name) compare("MPI_" #name, plain_##name), compare("PMPI_" #name, shifted_##name);
  PROBED(COMPARE)
  MPI_Init(NULL, NULL);
  MPI_Barrier(WORLD);
  return MPI_Finalize();
}
