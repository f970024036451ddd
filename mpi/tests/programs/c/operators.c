/* Each predefined operator on each predefined type that it is defined for, against C's own. */
#include "check.h"
#include <complex.h>
#include <stdbool.h>
#include <stdint.h>

enum { N = 67 };

/* Small enough for the product of all ranks' to be exact. Some are zero, and some wrap if unsigned. */
static int sample(int from, int i) { return (from * 3 + i * (from + 1)) % 5 - 1; }

#define TRY(T, type, op, make, combine, equal)                                                     \
  do {                                                                                             \
    T in[N], out[N], a, b;                                                                         \
    CASE("%s on %s", #op, #type);                                                                  \
    FOR(i, N) { int from = rank; in[i] = make; }                                                   \
    MPI_Allreduce(in, out, N, type, op, WORLD);                                                    \
    FOR(i, N) {                                                                                    \
      FOR(from, ranks) b = make, a = from ? (combine) : b;                                         \
      b = out[i];                                                                                  \
      CHECK(equal);                                                                                \
    }                                                                                              \
  } while (0)
#define ON(T, type, op, combine) TRY(T, type, op, (T)sample(from, i), (T)(combine), a == b)
#define FLOATING(T, type)                                                                          \
  ON(T, type, MPI_SUM, a + b); ON(T, type, MPI_PROD, a * b);                                       \
  ON(T, type, MPI_MIN, a < b ? a : b); ON(T, type, MPI_MAX, a > b ? a : b)
#define LOGICAL(T, type) ON(T, type, MPI_LAND, a && b); ON(T, type, MPI_LOR, a || b); ON(T, type, MPI_LXOR, !a != !b)
#define BITS(T, type) ON(T, type, MPI_BAND, a & b); ON(T, type, MPI_BOR, a | b); ON(T, type, MPI_BXOR, a ^ b)
#define WHOLE(T, type) FLOATING(T, type); BITS(T, type)
#define INTEGER(T, type) WHOLE(T, type); LOGICAL(T, type)
#define COMPLEX(T, type)                                                                           \
  TRY(T complex, type, MPI_SUM, sample(from, i) + I * from, a + b, a == b);                        \
  TRY(T complex, type, MPI_PROD, sample(from, i) + I * from, a * b, a == b)
#define LOCATE(type, op, beats)                                                                    \
  TRY(Pair, type, op, ((Pair){sample(from, i) / 2, (from + i) % ranks}),                           \
      a.v beats b.v || (a.v == b.v && a.i < b.i) ? a : b, a.v == b.v && a.i == b.i)
#define PAIR(V, Index, type)                                                                       \
  { typedef struct { V v; Index i; } Pair; LOCATE(type, MPI_MINLOC, <); LOCATE(type, MPI_MAXLOC, >); }

/* 2x2 matrices, which do not commute. */
static void multiply(void *left, void *right, int *len, MPI_Datatype *type) {
  unsigned(*a)[4] = left, (*b)[4] = right, c[4];
  FOR(k, *len) {
    FOR(i, 4) c[i] = a[k][i & 2] * b[k][i & 1] + a[k][(i & 2) + 1] * b[k][(i & 1) + 2];
    memcpy(b[k], c, sizeof c);
  }
}

static void check_rank_order(int count) {
  MPI_Datatype matrix;
  MPI_Op op;
  MPI_Type_contiguous(4, MPI_UNSIGNED, &matrix);
  MPI_Type_commit(&matrix);
  MPI_Op_create(multiply, 0, &op);
  int total = count * ranks, len = 4 * total;
  unsigned *prefixes = malloc((ranks + 2) * len * sizeof *prefixes), *in = prefixes + ranks * len, *out = in + len;
  FOR(from, ranks) {
    FOR(i, len) prefixes[from * len + i] = from * from + i * (from + 2);
    if (from == rank) memcpy(in, prefixes + from * len, len * sizeof *in);
    if (from) multiply(prefixes + (from - 1) * len, prefixes + from * len, &total, NULL);
  }
#define GIVES(call, is_defined, last, first, n)                                                    \
  memset(out, 0, len * sizeof *out), call, CHECK(!(is_defined) || !memcmp(out, prefixes + (last) * len + 4 * (first), 16 * (n)))
  GIVES(MPI_Allreduce(in, out, total, matrix, op, WORLD), 1, ranks - 1, 0, total);
  FOR(root, ranks) GIVES(MPI_Reduce(in, out, total, matrix, op, root, WORLD), rank == root, ranks - 1, 0, total);
  GIVES(MPI_Scan(in, out, total, matrix, op, WORLD), 1, rank, 0, total);
  GIVES(MPI_Exscan(in, out, total, matrix, op, WORLD), rank > 0, rank - 1, 0, total);
  GIVES(MPI_Reduce_scatter_block(in, out, count, matrix, op, WORLD), 1, ranks - 1, rank * count, count);
  free(prefixes);
  MPI_Op_free(&op);
  MPI_Type_free(&matrix);
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  INTEGER(signed char, MPI_SIGNED_CHAR); INTEGER(unsigned char, MPI_UNSIGNED_CHAR);
  INTEGER(short, MPI_SHORT); INTEGER(unsigned short, MPI_UNSIGNED_SHORT);
  INTEGER(int, MPI_INT); INTEGER(unsigned, MPI_UNSIGNED);
  INTEGER(long, MPI_LONG); INTEGER(unsigned long, MPI_UNSIGNED_LONG);
  INTEGER(long long, MPI_LONG_LONG); INTEGER(unsigned long long, MPI_UNSIGNED_LONG_LONG);
  INTEGER(int8_t, MPI_INT8_T); INTEGER(uint8_t, MPI_UINT8_T);
  INTEGER(int16_t, MPI_INT16_T); INTEGER(uint16_t, MPI_UINT16_T);
  INTEGER(int32_t, MPI_INT32_T); INTEGER(uint32_t, MPI_UINT32_T);
  INTEGER(int64_t, MPI_INT64_T); INTEGER(uint64_t, MPI_UINT64_T);
  WHOLE(MPI_Aint, MPI_AINT); WHOLE(MPI_Offset, MPI_OFFSET); WHOLE(MPI_Count, MPI_COUNT);
  WHOLE(char, MPI_CHAR); BITS(unsigned char, MPI_BYTE);
  LOGICAL(bool, MPI_C_BOOL); LOGICAL(bool, MPI_CXX_BOOL);
  FLOATING(float, MPI_FLOAT); FLOATING(double, MPI_DOUBLE); FLOATING(long double, MPI_LONG_DOUBLE);
  COMPLEX(float, MPI_C_FLOAT_COMPLEX); COMPLEX(float, MPI_CXX_FLOAT_COMPLEX);
  COMPLEX(double, MPI_C_DOUBLE_COMPLEX); COMPLEX(double, MPI_CXX_DOUBLE_COMPLEX);
  COMPLEX(long double, MPI_C_LONG_DOUBLE_COMPLEX); COMPLEX(long double, MPI_CXX_LONG_DOUBLE_COMPLEX);
  PAIR(short, int, MPI_SHORT_INT) PAIR(int, int, MPI_2INT) PAIR(long, int, MPI_LONG_INT)
  PAIR(float, int, MPI_FLOAT_INT) PAIR(double, int, MPI_DOUBLE_INT) PAIR(long double, int, MPI_LONG_DOUBLE_INT)
#ifndef MPI_ABI /* It has Fortran's types only once a binding has described them. */
  WHOLE(int, MPI_INTEGER); WHOLE(int8_t, MPI_INTEGER1); WHOLE(int16_t, MPI_INTEGER2);
  WHOLE(int32_t, MPI_INTEGER4); WHOLE(int64_t, MPI_INTEGER8); LOGICAL(int, MPI_LOGICAL);
  FLOATING(float, MPI_REAL); FLOATING(float, MPI_REAL4);
  FLOATING(double, MPI_DOUBLE_PRECISION); FLOATING(double, MPI_REAL8);
  COMPLEX(float, MPI_COMPLEX); COMPLEX(float, MPI_COMPLEX8);
  COMPLEX(double, MPI_DOUBLE_COMPLEX); COMPLEX(double, MPI_COMPLEX16);
  PAIR(int, int, MPI_2INTEGER) PAIR(float, float, MPI_2REAL) PAIR(double, double, MPI_2DOUBLE_PRECISION)
#endif
  check_rank_order(1);
  check_rank_order(9001);
  return MPI_Finalize();
}
