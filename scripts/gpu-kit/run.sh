#!/usr/bin/env bash
# Builds Fulmen against the PyTorch of this machine's Python, tries it on the GPUs, and writes report.md.
# It needs CMake, ninja and g++, but no network and no Node. `./run.sh --help` lists the options.
# PYTHON names the interpreter; the default is python3.
set -u
kit=$(cd "$(dirname "$0")" && pwd)

FULMEN_PYTHON=$(command -v "${PYTHON:-python3}") || { echo "There is no ${PYTHON:-python3}: set PYTHON." >&2; exit 1; }
LIBTORCH=$("$FULMEN_PYTHON" "$kit/scripts/support/torch-folder.py") ||
  { echo "$FULMEN_PYTHON has no torch: set PYTHON to an interpreter that has." >&2; exit 1; }
export FULMEN_PYTHON LIBTORCH FULMEN_CUDA=1
# PyTorch's wheels leave out two folders of headers that CUDA's own include.
export CPLUS_INCLUDE_PATH=$kit/cuda-headers/nvidia/cu13/include
export PATH=$kit/bin:$PATH TSX_TSCONFIG_PATH=$kit/tsconfig.build.json
exec node --import "$kit/node_modules/tsx/dist/loader.mjs" "$kit/scripts/gpu-kit/main.ts" "$@"
