// Included by libtorch, which uses nothing of it in its headers: see gloo/context.h.
#pragma once
