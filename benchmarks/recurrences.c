/* The textbook recurrences for rows of N terms, with one row in each lane of a vector.
 * Rows lie one after another in memory, as NumPy has them. N is set by the compiler's -D. */
#include <math.h>

/* GCC keeps a vector that is wider than a register in memory, which is several times slower. */
#if defined(__AVX512F__)
enum { LANES = 8 };
#elif defined(__AVX__)
enum { LANES = 4 };
#else
enum { LANES = 2 };
#endif
typedef double lanes __attribute__((vector_size(LANES * sizeof(double))));

static void load(lanes *to, const double *rows) {
  for (int k = 0; k < N; k++)
    for (int l = 0; l < LANES; l++) to[k][l] = rows[l * N + k];
}

static void store(double *rows, const lanes *from) {
  for (int l = 0; l < LANES; l++)
    for (int k = 0; k < N; k++) rows[l * N + k] = from[k][l];
}

/* Returns the sum of a[j] b[k - j] for j from `first` to k. Four sums hide an addition's latency. */
static inline lanes dot(const lanes *a, const lanes *b, int first, int k) {
  lanes s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0};
  int j = k;
  for (; j >= first + 3; j -= 4) {
    s0 += a[j] * b[k - j];
    s1 += a[j - 1] * b[k - j + 1];
    s2 += a[j - 2] * b[k - j + 2];
    s3 += a[j - 3] * b[k - j + 3];
  }
  for (; j >= first; j--) s0 += a[j] * b[k - j];
  return (s0 + s1) + (s2 + s3);
}

void series_mul(double *out, const double *xs, const double *ys, long rows) {
  lanes x[N], y[N], z[N];
  for (long r = 0; r < rows * N; r += LANES * N) {
    load(x, xs + r);
    load(y, ys + r);
    for (int k = 0; k < N; k++) z[k] = dot(x, y, 0, k);
    store(out + r, z);
  }
}

void series_inv(double *out, const double *xs, long rows) {
  lanes x[N], y[N];
  for (long r = 0; r < rows * N; r += LANES * N) {
    load(x, xs + r);
    y[0] = 1 / x[0];
    for (int k = 1; k < N; k++) y[k] = -y[0] * dot(x, y, 1, k);
    store(out + r, y);
  }
}

void series_log(double *out, const double *xs, long rows) {
  lanes x[N], y[N];
  for (long r = 0; r < rows * N; r += LANES * N) {
    load(x, xs + r);
    lanes inverse = 1 / x[0];
    y[0] = (lanes){0};
    for (int k = 1; k < N; k++) y[k] = inverse * ((double)k * x[k] - dot(x, y, 1, k));
    for (int k = 1; k < N; k++) y[k] *= 1.0 / k;
    for (int l = 0; l < LANES; l++) y[0][l] = log(x[0][l]);
    store(out + r, y);
  }
}

void series_exp(double *out, const double *xs, long rows) {
  lanes x[N], y[N];
  for (long r = 0; r < rows * N; r += LANES * N) {
    load(x, xs + r);
    for (int l = 0; l < LANES; l++) y[0][l] = exp(x[0][l]);
    for (int k = 1; k < N; k++) x[k] *= (double)k;
    for (int k = 1; k < N; k++) y[k] = dot(x, y, 1, k) * (1.0 / k);
    store(out + r, y);
  }
}
