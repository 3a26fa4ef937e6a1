PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test dev check gpu

run test:
	$(PYTHON) make.py $@ $(ARGS)

dev:
	$(PYTHON) make.py dev

check: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu: dev
	$(BIN)/pytest -m cuda --numprocesses 4
	$(BIN)/python -m benchmarks.speed.gpu $(ARGS)
