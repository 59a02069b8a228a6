#!/usr/bin/env bash
# Builds Fulmen against the PyTorch of this machine's Python, runs the GPU tests and the benchmarks, and
# writes report.md. It needs CMake, ninja and g++, but no network and no Node.
#
#   ./run.sh [folder for the report]        PYTHON names the interpreter; the default is python3
set -uo pipefail
kit=$(cd "$(dirname "$0")" && pwd)
out=$(mkdir -p "${1:-$kit}" && cd "${1:-$kit}" && pwd) || exit
cd "$kit" || exit

FULMEN_PYTHON=$(command -v "${PYTHON:-python3}") || { echo "There is no ${PYTHON:-python3}: set PYTHON." >&2; exit 1; }
LIBTORCH=$("$FULMEN_PYTHON" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])') ||
  { echo "$FULMEN_PYTHON has no torch: set PYTHON to an interpreter that has." >&2; exit 1; }
gpus=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU')
export FULMEN_PYTHON LIBTORCH FULMEN_CUDA=1 FULMEN_REQUIRE_GPUS=${FULMEN_REQUIRE_GPUS:-$gpus}
# PyTorch's wheels leave out two folders of headers that CUDA's own include.
export CPLUS_INCLUDE_PATH=$kit/cuda-headers/nvidia/cu13/include
export PATH=$kit/bin:$kit/node_modules/.bin:$PATH

failed=0
# Runs a command for at most so many seconds, and adds its verdict and the end of its output to the report.
step() {
  local title=$1 limit=$2 started=$SECONDS status
  shift 2
  timeout "$limit" "$@" 2>&1 | tee "$out/$title.log"
  status=${PIPESTATUS[0]}
  ((status == 0)) || failed=1
  {
    printf '\n## %s: exit status %s after %s s\n\n~~~\n' "$title" "$status" $((SECONDS - started))
    tail -n 300 "$out/$title.log"
    echo '~~~'
  } >>"$out/report.md"
  return "$status"
}

printf '# Fulmen %s on %s GPUs and %s cores, %s\n' "$(cat commit)" "$gpus" "$(nproc)" "$(date -u +%F)" >"$out/report.md"
((gpus == 0)) || step gpus 20 nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv
if step build 1800 node dist/cli/main.js setup --cuda; then
  step tests 240 jest --selectProjects unit --runInBand --verbose --no-watchman test/gpu test/tensor/cuda
  peers=(fulmen plain plain-tuned) workloads=(tiny mlp)
  if "$FULMEN_PYTHON" -c 'import lightning' 2>/dev/null; then peers+=(lightning); fi
  ((gpus == 0)) || workloads+=(cnn-cuda gpt2-cuda gpt2-cuda-mixed)
  step benchmarks 180 tsx --tsconfig tsconfig.build.json bench/main.ts \
    --rounds 3 --peers "${peers[@]}" --workloads "${workloads[@]}"
fi
echo "The report is $out/report.md"
exit "$failed"
