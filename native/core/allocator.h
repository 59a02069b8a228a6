// The allocator of CPU tensors.
#pragma once

namespace fulmen {

// Switches the reuse of freed blocks on or off, for the whole process. Off also frees those that are waiting.
void cache_host_memory(bool enabled);

}  // namespace fulmen
