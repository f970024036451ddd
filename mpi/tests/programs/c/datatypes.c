/* Each constructor of datatypes, against the host's own packing. */
#include "check.h"

enum { BYTES = 1 << 15, ORIGIN = BYTES / 2, COUNT = 3 };

static void try_and_free(MPI_Datatype type) {
  static char data[BYTES], packed[BYTES], got[BYTES], want[BYTES];
  int len = 0, position = 0;
  MPI_Request request;
  MPI_Type_commit(&type);
  FOR(i, BYTES) data[i] = i % 251 + 1;
  MPI_Pack(data + ORIGIN, COUNT, type, packed, BYTES, &len, WORLD);
  memset(want, 0, BYTES);
  MPI_Unpack(packed, len, &position, want + ORIGIN, COUNT, type, WORLD);

  memset(got, 0, BYTES);
  MPI_Bcast(rank ? got : data + ORIGIN, rank ? len : COUNT, rank ? MPI_PACKED : type, 0, WORLD);
  CHECK(!rank || !memcmp(got, packed, len));

  memset(got, 0, BYTES);
  MPI_Ibcast(rank ? got + ORIGIN : packed, rank ? COUNT : len, rank ? type : MPI_PACKED, 0, WORLD, &request);
  /* The next type is likely to get this one's handle. */
  MPI_Type_free(&type);
  finish(&request);
  CHECK(!rank || !memcmp(got, want, BYTES));
}

#define INTS(...) (int[]){__VA_ARGS__}
#define SIZES(...) (Size[]){__VA_ARGS__}
#define PLACES(...) (Place[]){__VA_ARGS__}
#define TRY(name, ...) CASE("%s of part %d", #name, part), MPI_Type_##name(__VA_ARGS__, &type), try_and_free(type)
/* Parts are at most 32 bytes wide. */
#define TRY_ALL(c)                                                                                 \
  TRY(contiguous##c, 5, of), TRY(contiguous##c, 0, of);                                            \
  TRY(vector##c, 3, 2, 4, of), TRY(vector##c, 3, 2, -3, of);                                       \
  TRY(create_hvector##c, 2, 3, 112, of);                                                           \
  TRY(indexed##c, 3, SIZES(2, 0, 1), SIZES(4, 9, -2), of);                                         \
  TRY(create_hindexed##c, 2, SIZES(1, 2), PLACES(96, -16), of);                                    \
  TRY(create_indexed_block##c, 3, 2, SIZES(5, 0, 2), of);                                          \
  TRY(create_hindexed_block##c, 2, 2, PLACES(128, 16), of);                                        \
  TRY(create_struct##c, 3, SIZES(1, 2, 3), PLACES(8, 32, 113), (MPI_Datatype[]){MPI_DOUBLE, of, MPI_CHAR}); \
  TRY(create_resized##c, of, -16, 80), TRY(create_resized##c, of, 0, -48);                         \
  FOR(is_c, 2) {                                                                                   \
    int order = is_c ? MPI_ORDER_C : MPI_ORDER_FORTRAN;                                            \
    TRY(create_subarray##c, 3, SIZES(4, 3, 5), SIZES(2, 3, 2), SIZES(1, 0, 3), order, of);         \
    /* Intel MPI packs other elements of this array than the standard and the other hosts do. */   \
    if (!is_c && host_is("Intel")) continue;                                                       \
    FOR(owner, 6) TRY(create_darray##c, 6, owner, 3, SIZES(5, 2, 9),                               \
                      INTS(MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_CYCLIC),      \
                      INTS(MPI_DISTRIBUTE_DFLT_DARG, MPI_DISTRIBUTE_DFLT_DARG, 2), INTS(2, 1, 3), order, of); \
  }

/* A struct that has grown by one field at a time, each inside the next. */
static void try_grown(int fields) {
  MPI_Datatype type, inner;
  MPI_Type_dup(MPI_CHAR, &type);
  FOR(i, fields) {
    inner = type;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 4 * (i + 1)}, (MPI_Datatype[]){inner, i % 3 ? MPI_CHAR : MPI_SHORT}, &type);
    MPI_Type_free(&inner);
  }
  CASE("%d fields", fields);
  try_and_free(type);
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  MPI_Datatype type, parts[] = {MPI_INT, MPI_SHORT_INT, MPI_LONG_DOUBLE_INT, MPI_WCHAR, MPI_DATATYPE_NULL};
  MPI_Type_vector(2, 1, 3, MPI_SHORT, &parts[LEN(parts) - 1]);
  FOR(part, LEN(parts)) {
    MPI_Datatype of = parts[part];
    TRY(dup, of);
    { typedef int Size; typedef MPI_Aint Place; TRY_ALL() }
#if MPI_VERSION >= 4
    { typedef MPI_Count Size, Place; TRY_ALL(_c) }
#endif
  }
  MPI_Type_free(&parts[LEN(parts) - 1]);
  try_grown(300), try_grown(1000);
  return MPI_Finalize();
}
