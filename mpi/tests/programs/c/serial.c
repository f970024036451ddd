/* With -DSTAND_IN, what a solver's serial build has for MPI. Without, its user. */
#include <stdio.h>

int MPI_Init(int *, char ***), MPI_Barrier(int), MPI_Finalize(void);

#ifdef STAND_IN
int MPI_Init(int *argc, char ***argv) { return 0; }
int MPI_Barrier(int comm) { return comm; }
int MPI_Finalize(void) { return 0; }
#else
int main(void) { return MPI_Init(NULL, NULL) || printf("%d\n", MPI_Barrier(42)) < 0 || MPI_Finalize(); }
#endif
