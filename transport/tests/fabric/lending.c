/* strict.c, under the name of a provider that lends. */
#define PROVIDER "verbs;ofi_rxm"
#define REFUSED_CAPS 0
#include "strict.c"
