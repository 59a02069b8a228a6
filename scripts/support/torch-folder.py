"""Prints the folder of this Python's PyTorch, which can serve as LIBTORCH. It does not import PyTorch."""

import importlib.util

print(importlib.util.find_spec("torch").submodule_search_locations[0])
