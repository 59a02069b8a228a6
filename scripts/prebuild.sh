#!/bin/sh
# npm also takes the script named `prebuild` for a hook, and runs it before every `npm run build`.
# Only the command line of npm, which is the parent of this process, tells the two apart.
set -e
grep -qaws prebuild "/proc/$PPID/cmdline" || exit 0
node scripts/build.js --typescript-only
exec tsx scripts/prebuild.ts "$@"
