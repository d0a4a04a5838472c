BIN := .venv/bin

.PHONY: setup train test check gpu-check chaos soak test-compose test-cluster test-package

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

test: check
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

gpu-check:
	@scripts/gpu-check.sh

chaos soak: setup
	$(BIN)/python -u tests/$@.py $(ARGS)

test-compose test-cluster test-package: test-%: setup
	$(BIN)/python -u tests/rehearse_$*.py
