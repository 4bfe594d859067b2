# `make demo` and `make test` install what they need first: see scripts/install-tools.

export PATH := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/usher/tools/bin:$(PATH)

# Most tests wait for other processes, so more of them than there are cores can run at once.
export RUST_TEST_THREADS ?= 4

USHER = $(or $(BINARY),$(or $(CARGO_TARGET_DIR),target)/release/usher)

.PHONY: build package demo test bench soak fuzz simulate lint tools build-tools
.NOTPARALLEL:

build: build-tools
	cargo build --locked --release --bin usher

# A .deb and a tarball, in dist/. `make package BINARY=FILE` packs a binary that is built already.
package: $(if $(BINARY),,build)
	scripts/package "$(USHER)" dist

demo: build-tools
	cargo build --locked --bin usher --example server --example load
	scripts/demo

# Includes the doc tests, and builds the examples that the end-to-end tests run.
test: lint
	PYTHONPATH=tests python3 -B -m unittest soak.judge.tests
	cargo test --locked --workspace --no-fail-fast
	$(MAKE) simulate

# `make bench ONLY="drain chain"` runs some of them.
bench:
	scripts/install-tools --bench
	cargo build --locked --release --example server
	cargo bench --locked --bench targets -- $(ONLY)

# Half an hour of faults, as root. It takes MINUTES=N, SEED=N and BINARY=FILE.
soak: $(if $(BINARY),,build)
	scripts/install-tools --soak
	PYTHONPATH=tests python3 -B -m soak "$(USHER)" $(MINUTES:%=--minutes=%) $(SEED:%=--seed=%)

# `make fuzz MINUTES=1 ONLY=plan` is shorter.
fuzz:
	scripts/install-tools --fuzz
	scripts/fuzz $(or $(MINUTES),10) $(or $(ONLY),plan haproxy)

# `make simulate SEEDS=0..100000` runs more, and `SEEDS=7` tells the story of one.
SEEDS ?= 0..1000
simulate:
	cargo run --locked --package usher-simulation --profile simulation -- $(SEEDS)

lint: tools
	cargo fmt --all --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	mypy --strict --cache-dir /dev/null examples/guestbook tests/soak
	buf lint
	buf breaking --against proto/released.binpb
	buf format --diff --exit-code
	cargo clippy --locked --workspace --all-targets -- --deny warnings

tools:
	scripts/install-tools

build-tools:
	scripts/install-tools --build-only
