name: CI

on:
  push:
    branches: [main]
    tags: ['v*']
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-22.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
          cache: npm
      - uses: actions/setup-python@v5
        with:
          python-version: '3.11'
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ccache
            ~/.cache/fulmen/clang-tidy
            ~/.cache/fulmen/libtorch-*
          key: test-${{ hashFiles('native/**', 'CMakeLists.txt', 'lib/runtime/setup/wheels.ts') }}
          restore-keys: test-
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
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: echo /opt/python/cp311-cp311/bin >> "$GITHUB_PATH"
      - run: npm ci
      - run: npm run prebuild -- --glibc 2.28
      - run: npm run pack:runtime
      - uses: actions/upload-artifact@v4
        with:
          name: prebuilds-${{ matrix.machine }}
          path: prebuilds
      - uses: actions/upload-artifact@v4
        with:
          name: runtime-${{ matrix.machine }}
          path: fulmen-runtime-*.tgz

  package:
    needs: [test, prebuild]
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: actions/download-artifact@v4
        with:
          pattern: prebuilds-*
          path: prebuilds
          merge-multiple: true
      - run: npm ci
      - run: npm run check:install -- tarball install-script newest-node
      - run: npm pack
      - uses: actions/upload-artifact@v4
        with:
          name: package
          path: fulmen-*.tgz
