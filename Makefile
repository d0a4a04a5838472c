BIN := .venv/bin

.PHONY: setup train test check kernels gpu-check chaos soak test-compose test-cluster test-package

setup:
	@scripts/setup.sh

# Flags go in ARGS: make train ARGS="--task cheetah_run"
train: setup
	$(BIN)/pixelfleet train $(ARGS)

check: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Compiled here once, beside the checks, and not by each of the first tests.
kernels: setup
	@$(BIN)/python -c 'import pixelfleet; pixelfleet.make_env("cheetah_run").reset()'

test: setup
	@$(MAKE) --no-print-directory --jobs 2 check kernels
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

gpu-check:
	@scripts/gpu-check.sh

chaos soak: setup
	$(BIN)/python -u tests/$@.py $(ARGS)

test-compose test-cluster test-package: test-%: setup
	$(BIN)/python -u tests/rehearse_$*.py
