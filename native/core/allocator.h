// The allocator of CPU tensors.
#pragma once

namespace fulmen {

// Whether the whole process keeps only a few freed blocks for reuse.
void cache_sparingly(bool sparingly);

}  // namespace fulmen
