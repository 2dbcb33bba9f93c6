// What every kernel file needs. NVRTC has no system headers, so kernels include none.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

constexpr int WARP_SIZE = 32;
constexpr u32 FULL_WARP = 0xffffffffu;

extern __shared__ __align__(16) u8 dynamic_shared_memory[];

// The `shared_bytes` that the launch asked for: 16-byte aligned, not cleared.
template <typename T>
__device__ __forceinline__ T* dynamic_shared() {
  return reinterpret_cast<T*>(dynamic_shared_memory);
}

// CuPy always compiles with -ftz=true, under which a plain cast between float and double turns a
// float32 subnormal into zero. `widen` and `narrow` name the instructions that keep it.
template <typename T>
__device__ __forceinline__ double widen(T value) {
  return static_cast<double>(value);
}

template <typename T>
__device__ __forceinline__ T narrow(double value) {
  return static_cast<T>(value);
}

#ifdef __CUDA_ARCH__
template <>
__device__ __forceinline__ double widen<float>(float value) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
  return wide;
}

template <>
__device__ __forceinline__ float narrow<float>(double value) {
  float rounded;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(rounded) : "d"(value));
  return rounded;
}
#endif

// Returns the old value. CUDA adds only unsigned 64-bit integers, which gives the same bits.
__device__ __forceinline__ i64 atomic_add(i64* target, i64 amount) {
  return static_cast<i64>(atomicAdd(reinterpret_cast<u64*>(target), static_cast<u64>(amount)));
}
