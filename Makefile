# Each target first sets up what it lacks: see scripts/setup.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Tests start hundreds of processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick install lint pins

# Options go in ARGS: make demo ARGS="--port 8100", make test ARGS="-k stock".
demo: install
	@exec .venv/bin/phaseboard up --demo $(ARGS)

test: lint
	@scripts/setup python tools redis postgres chromium faketime
	@scripts/stripe-stand-in
	.venv/bin/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

# Leaves out the tests that have a marker: see tests/conftest.py. Their stores are in memory if
# the system has a folder for that.
quick:
	@scripts/setup python tools redis
	@test -x .tools/stripe/bin/python || scripts/stripe-stand-in
	TMPDIR=$(or $(wildcard /dev/shm),$(TMPDIR)) .venv/bin/pytest -q -n 3 --dist worksteal \
		-m "not (postgres or browser or campaign or processes or exhaustive)" $(ARGS)

install:
	@scripts/setup python redis

lint:
	@scripts/setup python tools
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

# After a change to the dependencies. ARGS=--upgrade moves every pin to its newest release.
pins:
	@scripts/setup python
	.venv/bin/uv pip compile pyproject.toml --all-extras --group dev --universal --quiet \
		--python-version 3.11 --no-header --no-annotate --output-file constraints.txt $(ARGS)
