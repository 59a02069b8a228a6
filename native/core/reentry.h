// Tells JavaScript that the addon has called from the rest.
#pragma once

namespace fulmen {

// Whether a `Callback` is running on this thread, and so a function of the addon waits further up the stack.
bool is_in_callback();

}  // namespace fulmen
