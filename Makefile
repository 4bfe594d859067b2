# `make demo` and `make test` install what they need first: see deploy/scripts/install-tools.

export PATH := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/usher/tools/bin:$(PATH)

# Most tests wait for other processes, so more of them than there are cores can run at once.
export RUST_TEST_THREADS ?= 4

USHER = $(or $(BINARY),$(or $(CARGO_TARGET_DIR),target)/dist/usher)

.PHONY: build optimised package demo test test-newer test-upgrade test-elections test-envoy bench bench-judge soak fuzz simulate lint tools build-tools
.NOTPARALLEL:

build: build-tools
	cargo build --locked --release --bin usher

# With link-time optimisation, which is slow to build.
optimised: build-tools
	cargo build --locked --profile dist --bin usher

# A .deb and a tarball, in dist/. `make package BINARY=FILE` packs a binary that is built already.
package: $(if $(BINARY),,optimised)
	deploy/scripts/package "$(USHER)" dist

demo: build-tools
	cargo build --locked --bin usher --example server --example load
	deploy/scripts/demo

# Includes the doc tests, and builds the examples that the end-to-end tests run.
test: lint
	PYTHONPATH=tests python3 -B -m unittest soak.judge.tests
	cargo test --locked --no-fail-fast
	cargo test --locked --package usher-simulation --profile simulation
	$(MAKE) simulate

# The balancers' and the store's tests again, on newer etcd, HAProxy and nginx than Debian 12 has.
NEWER = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/usher/tools/newer
test-newer: export PATH := $(NEWER)/bin:$(PATH)
test-newer:
	deploy/scripts/install-tools --newer
	deploy/scripts/fetch-newer "$(NEWER)"
	cargo build --locked --workspace --bin usher --examples
	cargo test --locked --no-fail-fast --package usher-routers -- haproxy:: nginx::
	cargo test --locked --no-fail-fast --package usher-store
	cargo test --locked --workspace --test e2e -- balancers:: stores:: coordinator::failover::

# Upgrades a fleet that the last release installed. That is built from git, unless RELEASE=FILE names its binary.
LAST_RELEASE = adfa4db
RELEASED = $(abspath $(or $(CARGO_TARGET_DIR),target))/release-$(LAST_RELEASE)
test-upgrade: tools
ifndef RELEASE
	mkdir -p "$(RELEASED)" && git archive $(LAST_RELEASE) | tar -xC "$(RELEASED)"
	cd "$(RELEASED)" && cargo build --locked --bin usher --target-dir target
endif
	cargo build --locked --examples
	USHER_RELEASE="$(or $(abspath $(RELEASE)),$(RELEASED)/target/debug/usher)" \
		cargo test --locked --test e2e -- --ignored stores::release::

# Freezes etcd's leader eight times under the default TTL, which needs a machine that is otherwise idle.
test-elections: tools
	cargo test --locked --test e2e -- --ignored leases::host_loss::

# The xds router's rolls through Envoy, of which only a third party's build can be installed.
test-envoy: tools
	deploy/scripts/install-tools --envoy
	cargo build --locked --examples
	cargo test --locked --test e2e -- --ignored xds::envoy::

# `make bench ONLY="drain chain"` runs some of them.
bench:
	deploy/scripts/install-tools --bench
	cargo build --locked --profile dist --example server
	cargo bench --locked --profile dist --bench targets -- $(ONLY)

# How many requests a broken release loses, which needs a machine that is otherwise idle.
bench-judge: tools
	cargo build --locked --examples
	cargo test --locked --test e2e -- --ignored --nocapture releases::

# Half an hour of faults, as root. It takes MINUTES=N, SEED=N and BINARY=FILE.
soak: $(if $(BINARY),,optimised)
	deploy/scripts/install-tools --soak
	PYTHONPATH=tests python3 -B -m soak "$(USHER)" $(MINUTES:%=--minutes=%) $(SEED:%=--seed=%)

# `make fuzz MINUTES=1 ONLY=plan` is shorter.
fuzz:
	deploy/scripts/install-tools --fuzz
	deploy/scripts/fuzz $(or $(MINUTES),10) $(or $(ONLY),plan manifests template dotenv haproxy nginx)

# `make simulate SEEDS=0..100000` runs more, and `SEEDS=7` tells the story of one.
SEEDS ?= 0..1000
simulate:
	cargo run --locked --package usher-simulation --profile simulation -- $(SEEDS)

lint: tools
	cargo fmt --all --check
	cargo fmt --check --manifest-path tests/fuzz/Cargo.toml
	mypy --strict --cache-dir /dev/null examples/guestbook examples/shop tests/soak
	mypy --strict --cache-dir /dev/null --ignore-missing-imports examples/xds
	tsc --noEmit --allowJs --checkJs --strict --target es2022 --moduleDetection force src/ui/ui.js
	buf lint
	buf breaking --against proto/released.binpb
	buf format --diff --exit-code
	cargo clippy --locked --workspace --all-targets -- --deny warnings

tools:
	deploy/scripts/install-tools

build-tools:
	deploy/scripts/install-tools --build-only
