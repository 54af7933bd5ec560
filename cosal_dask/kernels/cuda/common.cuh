// Each kernel runs one block of THREADS threads for each item of its first argument. Floats are
// added in a fixed order and atomics are on integers only, so every run gives the same bytes.

#ifndef CHECK_INDEX
#define CHECK_INDEX(index, size)
#endif

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define ITEM blockIdx.x
#define EACH(index, count) for (int index = threadIdx.x; index < (count); index += THREADS)

using u8 = unsigned char;
using u16 = unsigned short;
using u64 = unsigned long long;

// One item of a tensor, flat.
template <class T>
struct Span {
    T* data;
    int size;
    __device__ T& operator[](int index) const {
        CHECK_INDEX(index, size);
        return data[index];
    }
};

// A C-contiguous array. Axes that it lacks have length 1.
template <class T>
struct Tensor {
    T* data;
    int shape[4];
    __device__ Span<T> operator[](int item) const {
        CHECK_INDEX(item, shape[0]);
        const int size = shape[1] * shape[2] * shape[3];
        return {data + (long long)item * size, size};
    }
};

// For `__shared__` declarations.
template <class T, int SIZE>
struct Shared {
    T data[SIZE];
    __device__ T& operator[](int index) {
        CHECK_INDEX(index, SIZE);
        return data[index];
    }
};

__device__ inline float square(float x) { return x * x; }
__device__ inline int clamp(int x, int low, int high) { return min(max(x, low), high); }
__device__ inline float clamp(float x, float low, float high) { return fminf(fmaxf(x, low), high); }
__device__ inline float floored_exp(float x) { return __expf(fmaxf(x, -62.383246f)); }  // 2^-90
