// What a compiled kernel and the scheduler know of each other.

namespace standin {

using u32 = unsigned int;
using u64 = unsigned long long;

enum class WarpOperation { sync, shuffle, ballot, match };

// Waits for the block. Returns how many of its threads passed true.
int barrier(bool vote, int line);

// Waits for the lanes in `mask`. `source` is the lane that a shuffle reads.
u64 meet_warp(WarpOperation operation, u32 mask, u64 value, int source, int line);

// Checks the address, and may let other threads run first.
void before_atomic(const void* address, u64 size);

int lane();

}  // namespace standin
