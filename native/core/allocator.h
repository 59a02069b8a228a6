// The allocator of CPU tensors.
#pragma once

#include <cstdint>

namespace fulmen {

// The bytes that this thread has allocated, and that no thread has freed yet.
int64_t host_bytes_of_this_thread();

// Whether the whole process keeps only a few freed blocks for reuse.
void cache_sparingly(bool sparingly);

}  // namespace fulmen
