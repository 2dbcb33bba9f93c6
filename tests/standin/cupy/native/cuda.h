// The part of CUDA C++ that kernels may use. Like NVRTC, it brings in no system header.

#include "runtime.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __shared__ thread_local
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

typedef __SIZE_TYPE__ size_t;

// Vector types. `Element` lets an array of that type be passed for them.
#define STANDIN_VECTORS(name, T)                                                                \
  struct alignas(2 * sizeof(T)) name##2 { using Element = T; T x, y; };                         \
  struct name##3 { using Element = T; T x, y, z; };                                             \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { using Element = T; T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                    \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                            \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STANDIN_VECTORS(char, signed char) STANDIN_VECTORS(uchar, unsigned char)
STANDIN_VECTORS(short, short) STANDIN_VECTORS(ushort, unsigned short)
STANDIN_VECTORS(int, int) STANDIN_VECTORS(uint, unsigned)
STANDIN_VECTORS(longlong, long long) STANDIN_VECTORS(ulonglong, unsigned long long)
STANDIN_VECTORS(float, float) STANDIN_VECTORS(double, double)

// Constant as far as any one thread can tell: the scheduler sets them when it switches.
extern const uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

namespace standin {

template <class To, class From> To bits_as(From from) {
  To to = 0;
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

template <class T> T shuffle(u32 mask, T value, int source, int line) {
  static_assert(sizeof(T) <= 8 && !__is_class(T), "shuffles move one number");
  return bits_as<T>(meet_warp(WarpOperation::shuffle, mask, bits_as<u64>(value), source, line));
}

template <class T> T smaller(T a, T b) { return a != a || b < a ? b : a; }  // skips a NaN
template <class T> T larger(T a, T b) { return a != a || b > a ? b : a; }

}  // namespace standin

// Barriers and warp operations.
#define STANDIN_LINE int line = __builtin_LINE()
inline void __syncthreads(STANDIN_LINE) { standin::barrier(false, line); }
inline int __syncthreads_count(int vote, STANDIN_LINE) { return standin::barrier(vote, line); }
inline int __syncthreads_or(int vote, STANDIN_LINE) { return standin::barrier(vote, line) != 0; }
inline int __syncthreads_and(int vote, STANDIN_LINE) { return standin::barrier(!vote, line) == 0; }
inline void __threadfence() { asm volatile("" ::: "memory"); }
inline void __threadfence_block() { __threadfence(); }

inline void __syncwarp(unsigned mask = ~0u, STANDIN_LINE) {
  standin::meet_warp(standin::WarpOperation::sync, mask, 0, 0, line);
}
inline unsigned __ballot_sync(unsigned mask, int vote, STANDIN_LINE) {
  return standin::meet_warp(standin::WarpOperation::ballot, mask, vote != 0, 0, line);
}
inline int __any_sync(unsigned mask, int vote, STANDIN_LINE) {
  return __ballot_sync(mask, vote, line) != 0;
}
inline int __all_sync(unsigned mask, int vote, STANDIN_LINE) {
  return __ballot_sync(mask, !vote, line) == 0;
}
template <class T> unsigned __match_any_sync(unsigned mask, T value, STANDIN_LINE) {
  using namespace standin;
  return meet_warp(WarpOperation::match, mask, bits_as<standin::u64>(value), 0, line);
}
// A GPU promises no more than this.
inline unsigned __activemask() { return 1u << standin::lane(); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32, STANDIN_LINE) {
  return standin::shuffle(mask, value, (standin::lane() & -width) | (source & (width - 1)), line);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32, STANDIN_LINE) {
  unsigned lane = standin::lane();
  delta %= 32;
  return standin::shuffle(mask, value, lane % width >= delta ? lane - delta : lane, line);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32, STANDIN_LINE) {
  unsigned lane = standin::lane();
  delta %= 32;
  return standin::shuffle(mask, value, lane % width + delta < width ? lane + delta : lane, line);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, STANDIN_LINE) {
  int lane = standin::lane(), other = lane ^ (flip & 31);
  return standin::shuffle(mask, value, other / width <= lane / width ? other : lane, line);
}

// Atomics, for the types that CUDA has them for. Uninstrumented, so no thread comes in between.
#define STANDIN_ATOMIC(T, name, updated, ...)                                  \
  __attribute__((no_sanitize("thread", "signed-integer-overflow"), noinline))  \
  inline T name(T* target, ##__VA_ARGS__, T value) {                           \
    standin::before_atomic(target, sizeof(T));                                 \
    const T old = *target;                                                     \
    *target = updated;                                                         \
    return old;                                                                \
  }
#define STANDIN_ORDER_ATOMICS(T)                          \
  STANDIN_ATOMIC(T, atomicMin, value < old ? value : old) \
  STANDIN_ATOMIC(T, atomicMax, value > old ? value : old) \
  STANDIN_ATOMIC(T, atomicAnd, old & value)               \
  STANDIN_ATOMIC(T, atomicOr, old | value)                \
  STANDIN_ATOMIC(T, atomicXor, old ^ value)
#define STANDIN_INTEGER_ATOMICS(T)          \
  STANDIN_ORDER_ATOMICS(T)                  \
  STANDIN_ATOMIC(T, atomicAdd, old + value) \
  STANDIN_ATOMIC(T, atomicExch, value)      \
  STANDIN_ATOMIC(T, atomicCAS, old == expected ? value : old, T expected)
STANDIN_INTEGER_ATOMICS(int) STANDIN_INTEGER_ATOMICS(unsigned)
STANDIN_INTEGER_ATOMICS(unsigned long long) STANDIN_ORDER_ATOMICS(long long)
STANDIN_ATOMIC(int, atomicSub, old - value) STANDIN_ATOMIC(unsigned, atomicSub, old - value)
STANDIN_ATOMIC(unsigned, atomicInc, old >= value ? 0 : old + 1)
STANDIN_ATOMIC(float, atomicAdd, old + value) STANDIN_ATOMIC(double, atomicAdd, old + value)
STANDIN_ATOMIC(float, atomicExch, value)

template <class T> T __ldg(const T* address) { return *address; }

// Bits.
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline long long __double_as_longlong(double x) { return standin::bits_as<long long>(x); }
inline double __longlong_as_double(long long x) { return standin::bits_as<double>(x); }
inline int __float_as_int(float x) { return standin::bits_as<int>(x); }
inline float __int_as_float(int x) { return standin::bits_as<float>(x); }
inline unsigned __float_as_uint(float x) { return standin::bits_as<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return standin::bits_as<float>(x); }

// Mathematics.
template <class A, class B> auto min(A a, B b) -> decltype(a + b) {
  return standin::smaller<decltype(a + b)>(a, b);
}
template <class A, class B> auto max(A a, B b) -> decltype(a + b) {
  return standin::larger<decltype(a + b)>(a, b);
}
inline int abs(int x) { return __builtin_abs(x); }
inline long long abs(long long x) { return __builtin_llabs(x); }
inline long long llabs(long long x) { return __builtin_llabs(x); }
inline float abs(float x) { return __builtin_fabsf(x); }
inline double abs(double x) { return __builtin_fabs(x); }

#define STANDIN_MATH_1(name)                                      \
  inline double name(double x) { return __builtin_##name(x); }    \
  inline float name(float x) { return __builtin_##name##f(x); }   \
  inline float name##f(float x) { return __builtin_##name##f(x); }
#define STANDIN_MATH_2(name)                                                  \
  inline double name(double x, double y) { return __builtin_##name(x, y); }   \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); }   \
  inline float name##f(float x, float y) { return __builtin_##name##f(x, y); }
#define STANDIN_PREDICATE(name)                              \
  inline bool name(double x) { return __builtin_##name(x); } \
  inline bool name(float x) { return __builtin_##name(x); }
STANDIN_MATH_1(fabs) STANDIN_MATH_1(floor) STANDIN_MATH_1(ceil) STANDIN_MATH_1(trunc)
STANDIN_MATH_1(rint) STANDIN_MATH_1(nearbyint) STANDIN_MATH_1(round) STANDIN_MATH_1(sqrt)
STANDIN_MATH_1(cbrt) STANDIN_MATH_1(exp) STANDIN_MATH_1(exp2) STANDIN_MATH_1(expm1)
STANDIN_MATH_1(log) STANDIN_MATH_1(log2) STANDIN_MATH_1(log10) STANDIN_MATH_1(log1p)
STANDIN_MATH_1(sin) STANDIN_MATH_1(cos) STANDIN_MATH_1(tan) STANDIN_MATH_1(tanh)
STANDIN_MATH_1(asin) STANDIN_MATH_1(acos) STANDIN_MATH_1(atan)
STANDIN_MATH_2(fmin) STANDIN_MATH_2(fmax) STANDIN_MATH_2(pow) STANDIN_MATH_2(fmod)
STANDIN_MATH_2(copysign) STANDIN_MATH_2(hypot) STANDIN_MATH_2(nextafter) STANDIN_MATH_2(atan2)
STANDIN_PREDICATE(isnan) STANDIN_PREDICATE(isinf) STANDIN_PREDICATE(isfinite)
STANDIN_PREDICATE(signbit)
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline double ldexp(double x, int exponent) { return __builtin_ldexp(x, exponent); }
inline double scalbn(double x, int exponent) { return __builtin_scalbn(x, exponent); }
inline double frexp(double x, int* exponent) { return __builtin_frexp(x, exponent); }
inline int ilogb(double x) { return __builtin_ilogb(x); }
inline long long llrint(double x) { return static_cast<long long>(rint(x)); }
inline long long llround(double x) { return static_cast<long long>(round(x)); }
inline long long __double2ll_rn(double x) { return llrint(x); }
inline double __ll2double_rn(long long x) { return static_cast<double>(x); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
