name: CI

on:
  push:
    branches: [main]
    tags: ['v*']
  pull_request:

permissions:
  contents: read

jobs:
  # .ci/run installs Debian's packages, and its tests make network namespaces and small disks.
  test:
    runs-on: ubuntu-24.04
    container:
      image: node:20-bookworm
      options: --privileged --init
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cache/ccache
            ~/.cache/fulmen/clang-tidy
            ~/.cache/fulmen/libtorch-*
            ~/.cache/fulmen/tarballs
          key: test-${{ hashFiles('native/**', 'CMakeLists.txt', 'lib/runtime/setup/wheels.ts') }}
          restore-keys: test-
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$PWD"
      - run: .ci/run

  # Built where PyTorch builds its wheels, so the addons run wherever libtorch does.
  prebuild:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, machine: x86_64 }
          - { runner: ubuntu-24.04-arm, machine: aarch64 }
    runs-on: ${{ matrix.runner }}
    container: quay.io/pypa/manylinux_2_28_${{ matrix.machine }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-node@v6
        with:
          node-version: 20
      - run: echo /opt/python/cp311-cp311/bin >> "$GITHUB_PATH"
      - run: npm ci
      - run: npm run prebuild -- --glibc 2.28
      - uses: actions/upload-artifact@v6
        with:
          name: prebuilds-${{ matrix.machine }}
          path: prebuilds

  # Each processor installs the release in every way that needs no compiler. One of them keeps the tarballs.
  package:
    needs: prebuild
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-node@v6
        with:
          node-version: 20
      - uses: actions/download-artifact@v7
        with:
          pattern: prebuilds-*
          path: prebuilds
          merge-multiple: true
      - run: npm ci
      - run: npm run pack:release -- --complete build/release
      - run: npm run check:install -- npm pnpm yarn newest-node bun-and-deno release-files tarball install-script
      - if: runner.arch == 'X64'
        uses: actions/upload-artifact@v6
        with:
          name: release
          path: build/release
          compression-level: 0

  publish:
    if: github.ref_type == 'tag'
    needs: [test, package]
    runs-on: ubuntu-24.04
    environment: npm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v7
        with:
          name: release
          path: build/release
      - name: Check that the tag is the package's version
        run: test -f "build/release/fulmen-${GITHUB_REF_NAME#v}.tgz"
      - name: Publish
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          registry=$(npm config get registry)
          npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"
          scripts/release/publish.sh build/release
