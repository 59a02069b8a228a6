// A `Program` as plain data for JavaScript. `lib/xla/lowering/program.ts` gives the form.
#pragma once

#include <napi.h>

#include <string>
#include <vector>

#include "capture/program.h"

namespace fulmen::capture {

// `calls` has the name and the user's line of each of JavaScript's calls.
Napi::Object describe(Napi::Env env, const Program& program, const std::vector<std::string>& calls);

}  // namespace fulmen::capture
