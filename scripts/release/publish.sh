#!/usr/bin/env bash
# publish.sh <folder> [npm options]: publishes the tarballs of `npm run pack:release`. Fulmen goes last, so that no
# install finds it without its runtime. A runtime package has libtorch's version, so most releases find it published.
set -euo pipefail
folder=$(realpath "$1")
shift

for tarball in "$folder"/fulmen-runtime-*.tgz; do
  name=$(basename "$tarball" .tgz)
  [[ $(npm view "${name%-*}@${name##*-}" version "$@" 2>/dev/null) ]] || npm publish "$tarball" "$@"
done
npm publish "$folder"/fulmen-[0-9]*.tgz "$@"
