PYTHON ?= python3
PREFIX ?= /opt/logmq
DESTDIR ?=
EXTRAS ?= fast
SEEDS ?= 10
BIN := .venv/bin
NEED := sh deploy/need.sh
PIP := $(BIN)/pip install --quiet -c constraints.txt
TEST_PROGRAMS := redis postgresql rabbitmq pgbouncer curl openssl socat sqlite3 syslog-ng promtool systemd strace go chromium
REDIS_TESTS := tests/integration/broker tests/integration/flow tests/integration/test_redis_files.py \
	tests/released tests/service/cli/test_stopped.py tests/service/supervisor/test_redis_log.py \
	tests/service/stages/test_cluster.py tests/service/stages/test_redis_faults.py \
	tests/service/partitions/test_changing.py tests/service/partitions/test_former.py

.PHONY: demo check test test-outpost test-programs test-systemd test-valkey lint chaos simulate bench screenshot install lock clean

demo: .venv/run-ready
	@$(NEED) redis
	$(BIN)/logmq demo

check: lint .venv/test-ready
	$(BIN)/pytest -q tests/unit

# `make test ARGS="-k buffer"` passes arguments to pytest, here to run only the tests that match.
test: .venv/test-ready
	@$(NEED) --or-skip $(TEST_PROGRAMS)
	@$(BIN)/python -m tests.support.pubsub_fake.build
	$(BIN)/pytest -n 2 $(ARGS)

# Installs the programs that the tests need, with sudo if necessary, so that no test is skipped.
test-programs:
	@$(NEED) $(TEST_PROGRAMS)

# `make test-outpost OUTPOST_BIN=path/to/outpost` tests beside a real Outpost. It needs root.
test-outpost: .venv/test-ready
	@test -x '$(OUTPOST_BIN)' || { echo 'Name the program: make $@ OUTPOST_BIN=path/to/outpost' >&2; exit 2; }
	@test "$$(id -u)" = 0 || { echo 'Run this as root, to give Outpost a network of its own.' >&2; exit 2; }
	@$(NEED) $(TEST_PROGRAMS)
	OUTPOST_BIN='$(OUTPOST_BIN)' $(BIN)/pytest tests/outpost $(ARGS)

# Runs the tests that depend most on Redis with Valkey in its place. `ARGS=tests` runs them all.
test-valkey: .venv/test-ready
	sh tests/support/with-valkey.sh $(BIN)/pytest -n 2 $(or $(ARGS),$(REDIS_TESTS))

# Tests the systemd unit on a small Debian in qemu. Its disk image is built once, which needs root.
test-systemd: .venv/test-ready
	@$(NEED) debootstrap qemu mke2fs
	$(BIN)/pytest --timeout 3600 tests/systemd/test_*.py $(ARGS)

lint: .venv/lint-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(NEED) luacheck
	luacheck --quiet pipeline
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# `make chaos SEEDS=100` runs seeds 1 to 100; `make chaos SEED=7` runs that one.
chaos: .venv/test-ready
	@$(NEED) redis postgresql rabbitmq go
	$(BIN)/python -m tests.chaos $(if $(SEED),$(SEED) $(SEED),1 "$(SEEDS)")

# `make simulate SEEDS=10000` runs seeds 1 to 10,000; `make simulate SEED=7` prints that one's trace.
simulate: .venv/test-ready
	@$(NEED) redis
	$(BIN)/python -m tests.simulation $(or $(SEED),1 "$(SEEDS)")

# `make bench CASES="slow-sink latency"` runs only the named cases.
bench: .venv/test-ready
	@$(NEED) redis postgresql rabbitmq syslog-ng
	$(BIN)/python -m tests.bench $(CASES)

# Takes the README's picture of the console.
screenshot: .venv/test-ready
	@$(NEED) redis chromium
	$(BIN)/python -m tests.screenshot

install:
	@$(NEED) python
	PYTHON='$(PYTHON)' PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' EXTRAS='$(EXTRAS)' sh deploy/install.sh

# Pins the newest versions that setup.cfg allows.
lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/pip install --quiet '.[outpost,dev]'
	build/lock/bin/pip freeze --exclude logmq > constraints.txt

clean:
	rm -rf .venv build dist *.egg-info

.venv/run-ready: setup.cfg constraints.txt
	@$(NEED) python
	$(PYTHON) -m venv .venv
	$(PIP) -e '.[fast]'
	@touch $@

.venv/test-ready .venv/lint-ready: .venv/%-ready: .venv/run-ready
	$(PIP) -e '.[outpost,$*]'
	@touch $@
