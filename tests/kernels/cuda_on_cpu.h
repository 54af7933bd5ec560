// Enough of CUDA to run the kernels on a CPU. A block's threads are coroutines that take turns
// between barriers, in either order: a missing barrier then shows as a wrong result.

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __shared__ static
#define __restrict__
#define __expf expf
#define __fdividef(a, b) ((a) / (b))
#define CHECK_INDEX(index, size) if ((index) < 0 || (index) >= (size)) emulator::fail(1)

using std::max;
using std::min;

static struct { int x; } threadIdx, blockIdx;

template <class T> T atomicAdd(T* at, T value) { return std::exchange(*at, *at + value); }
template <class T> T atomicMin(T* at, T value) { return std::exchange(*at, min(*at, value)); }

namespace emulator {

constexpr int STACK = 1 << 16;
static ucontext_t scheduler, *running;
static std::function<void()> body;
static int failure, finished;

inline void yield() { swapcontext(running, &scheduler); }
inline void fail(int code) { failure = code, yield(); }
inline void start() { body(), ++finished; }

// Returns 0, 1 for an index out of bounds, or 2 for a barrier that only some threads reach.
inline int run(int blocks, int threads, bool backwards) {
    static std::vector<char> stacks(threads * STACK);
    std::vector<ucontext_t> contexts(threads);
    failure = 0;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        for (int t = 0; t < threads; ++t) {
            getcontext(&contexts[t]);
            contexts[t].uc_stack = {.ss_sp = &stacks[t * STACK], .ss_size = STACK};
            contexts[t].uc_link = &scheduler;
            makecontext(&contexts[t], start, 0);
        }
        for (finished = 0; !finished;) {
            for (int t = 0; t < threads; ++t) {
                threadIdx.x = backwards ? threads - 1 - t : t;
                swapcontext(&scheduler, running = &contexts[threadIdx.x]);
                if (failure) return failure;
            }
        }
        if (finished != threads) return 2;
    }
    return 0;
}

template <class... Parameters, size_t... I>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
    kernel(*static_cast<Parameters*>(arguments[I])...);
}

template <class... Parameters>
int launch(void (*kernel)(Parameters...), void** arguments, int blocks, int threads, bool backwards) {
    body = [=] { call(kernel, arguments, std::index_sequence_for<Parameters...>()); };
    return run(blocks, threads, backwards);
}

}  // namespace emulator

#define __syncthreads emulator::yield
