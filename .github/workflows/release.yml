# For a tag such as v1.2.3: tests and builds on each system, and makes a draft release of the packages.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        # The oldest Ubuntu, since the program needs the C library that it was built with, or a later one.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95.0 --profile minimal --component llvm-tools && rustup default 1.95.0
      - run: pipx install uv==0.14.0
      - run: cargo test --locked

      - name: Build for Linux
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y nginx-light haproxy argon2 wrk squid-openssl bubblewrap python3.11 python3.11-venv
          python3.11 -m venv "$RUNNER_TEMP/python"
          PATH=$RUNNER_TEMP/python/bin:$PATH
          pip install h11==0.16.0
          program=$(packaging/build-optimised)
          echo "PROGRAM=$program" >>"$GITHUB_ENV"
      - name: Build for macOS
        if: runner.os == 'macOS'
        run: |
          cargo build --locked --release
          echo "PROGRAM=target/release/enigmagent" >>"$GITHUB_ENV"

      - name: Pack, and try the packages
        run: |
          test "$("$PROGRAM" --version)" = "enigmagent ${GITHUB_REF_NAME#v}"
          packaging/build-archives "$PROGRAM" dist
          tar -xzf dist/*.tar.gz -C "$RUNNER_TEMP" --strip-components=1
          "$RUNNER_TEMP/bin/enigmagent" demo
          uv tool run --python 3.11 --from dist/*.whl enigmagent demo
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: dist

  draft:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: |
          sha256sum enigmagent-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md." ./*
        env:
          GH_TOKEN: ${{ github.token }}
