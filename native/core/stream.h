// A stream as JavaScript holds it. The cuda addon makes streams, and either addon takes them.
#pragma once

#include <c10/core/Stream.h>

#include "core/convert.h"

namespace fulmen {

template <>
struct Convert<c10::Stream> : ConvertOpaque<c10::Stream, 0x5be0c7a3194f6d82> {};

}  // namespace fulmen
