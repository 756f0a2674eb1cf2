# Every target builds the whole workspace in one profile, so dependencies are compiled once.
FLAGS := --release --workspace
BIN := $(or $(CARGO_TARGET_DIR),target)/release

.PHONY: build test test-crate test-interop test-spark simulate chaos lint lint-python fuzz demo bench bench-quick bench-lessons setup help
.PHONY: dist test-dist test-install
# Cargo is parallel already, and nothing may run beside the benchmark.
.NOTPARALLEL:

build: setup ## Build target/release/stylus (the default)
	cargo build $(FLAGS)

test: setup ## Run every test; ARGS=WORD runs those with WORD in their name
	@ops/setup/tools.sh python3 jq openssl
	@ops/setup/duckdb.sh >/dev/null
	@ops/setup/seaweedfs.sh
	@ops/setup/redis.sh
	@ops/setup/postgres.sh >/dev/null
	@ops/setup/prometheus.sh
	@ops/setup/validators.sh >/dev/null
	cargo test $(FLAGS) --no-fail-fast $(ARGS)

test-crate: setup ## Build, test and run the crate in docs/rust.md, outside the workspace
	@tests/crate/run

.PHONY: test-console lint-console
test-console: build ## Test the web console in headless Chromium; it installs that and Playwright
	@[ -n "$$CHROMIUM" ] || ops/setup/tools.sh chromium
	BIN="$(abspath $(BIN))" ops/setup/console.sh node --test

test-dist: build ## Pack the archive, unpack it elsewhere and run its demo
	@tests/dist/archive "$(BIN)"

test-install: setup ## Run `cargo install --git` on this clone, and its demo; it compiles everything anew
	@tests/dist/install

# Each of these tests starts JVMs, so they take turns.
test-interop: build ## Test Kafka's clients on our broker, and pipelines on Apache Kafka; it installs Java, Node and Go
	@tests/interop/kafka.sh install >/dev/null
	STYLUS_BIN="$(abspath $(BIN))/stylus" tests/interop/clients.sh
	cargo test $(FLAGS) --test e2e kafka:: -- --ignored --test-threads 1

test-spark: setup ## Test backfills on a Spark cluster of two executors; it installs Spark
	@ops/setup/spark.sh >/dev/null
	cargo test $(FLAGS) --test e2e backfill::spark:: -- --ignored --test-threads 1

simulate: setup ## Simulate 10,000 seeded runs with faults; SEEDS=17 or SEEDS=0..500 picks others
	SEEDS=$(or $(SEEDS),0..10000) cargo test $(FLAGS) --test simulation -- --ignored --nocapture

chaos: setup ## Kill, freeze and double real processes under load, and check the results; FAULTS=500, SEED=random
	@ops/setup/tools.sh python3
	@ops/setup/redis.sh
	CHAOS_FAULTS=$(or $(FAULTS),500) CHAOS_SEED=$(or $(SEED),$$$$) cargo test $(FLAGS) --test e2e chaos:: -- --nocapture

lint: setup lint-python lint-console ## Check formatting, and run Clippy with warnings denied, ruff, mypy and tsc
	cargo fmt --all --check
	cargo clippy $(FLAGS) --all-targets -- -D warnings

SCRIPTS := ../../tests/peers/quix/quix_count.py ../../tests/workloads/python-count/count.py
RUFF := --config pyproject.toml . $(SCRIPTS)

lint-python:
	@python=$$(ops/setup/linters.sh) && cd stylus/python && \
		"$$python" -m ruff check $(RUFF) && "$$python" -m ruff format --check $(RUFF) && "$$python" -m mypy stylus spark_driver.py $(SCRIPTS)

lint-console:
	@ops/setup/console.sh tsc --checkJs --noEmit
	@ops/setup/console.sh prettier --print-width 120 --check '*.js' '../../ops/src/console/web/*.js'

fuzz: setup ## Run each parser under libFuzzer for FUZZ_SECONDS (60); ARGS names targets
	@tests/fuzz/run $(ARGS)

demo: build ## Run an example pipeline, kill a node and watch it recover
	@"$(BIN)/stylus" demo

dist: build ## Pack an archive in target/dist that runs without Rust or RocksDB
	@ops/dist/pack "$(BIN)" "$(BIN)/../dist"

bench: build ## Measure throughput and memory beside Flink, Kafka Streams and DuckDB; ARGS=--help lists the options
	@ops/setup/redis.sh
	@python=$$(ops/setup/duckdb.sh) && "$(BIN)/bench" --duckdb-python "$$python" $(ARGS)

QUICK := window-sum nexmark-q1 nexmark-q5 nexmark-q7 nexmark-q8 nexmark-q11 log-merge trending

bench-quick: build ## Measure Stylus alone on small inputs, in under a minute
	@"$(BIN)/bench" --peers none --events 350000 --runs 3 $(QUICK)

bench-lessons: build ## Measure how sources are fetched and split, and how well watermarks are estimated
	@"$(BIN)/lessons"

setup: ## Install what the build needs; plain cargo commands then use it too
	@ops/setup/tools.sh
	@ops/setup/rocksdb.sh

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
