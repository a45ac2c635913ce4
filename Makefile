PYTHON ?= python3
PREFIX ?= /opt/logmq
DESTDIR ?=
EXTRAS ?= fast
SEEDS ?= 10
BIN := .venv/bin
NEED := sh deploy/need.sh

.PHONY: demo test lint chaos bench install lock clean

demo: .venv/run-ready
	@$(NEED) redis
	$(BIN)/logmq demo

test: .venv/dev-ready
	@$(NEED) redis postgresql syslog-ng promtool systemd strace
	$(BIN)/pytest -n 2 $(ARGS)

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# `make chaos SEEDS=100` runs seeds 1 to 100; `make chaos SEED=7` runs that one.
chaos: .venv/dev-ready
	@$(NEED) redis postgresql
	$(BIN)/python -m tests.chaos $(if $(SEED),$(SEED) $(SEED),1 $(SEEDS))

# `make bench CASES="slow-sink latency"` runs only those.
bench: .venv/dev-ready
	@$(NEED) redis postgresql syslog-ng
	$(BIN)/python -m tests.bench $(CASES)

install:
	@$(NEED) python
	PYTHON='$(PYTHON)' PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' EXTRAS='$(EXTRAS)' sh deploy/install.sh

# Pins the newest versions that setup.cfg allows.
lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/pip install --quiet '.[fast,postgres,dev]'
	build/lock/bin/pip freeze --exclude logmq > constraints.txt

clean:
	rm -rf .venv build dist *.egg-info

.venv/run-ready: setup.cfg constraints.txt
	@$(NEED) python
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[fast]'
	@touch $@

.venv/dev-ready: .venv/run-ready
	$(BIN)/pip install --quiet -c constraints.txt -e '.[fast,postgres,dev]'
	@touch $@
