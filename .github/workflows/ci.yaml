name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.redis || 'everything' }}
    runs-on: ubuntu-latest
    timeout-minutes: 40
    # The tests take their servers and Chromium from Debian.
    container:
      image: rust:1.95-bookworm
      options: --init
    strategy:
      fail-fast: false
      matrix:
        include:
          - { command: .ci/run, redis: "" }
          - { command: tests/run, redis: redis-7.4 }
          - { command: tests/run, redis: redis-8 }
          - { command: tests/run, redis: valkey-9 }
    env:
      WEIR_TEST_REDIS: ${{ matrix.redis }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup component add clippy rustfmt
      - run: ${{ matrix.command }}
