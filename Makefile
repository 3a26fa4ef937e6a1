PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test check gpu

run: .venv/.requirements
	$(BIN)/python -m rlviz $(ARGS)

test: .venv/.requirements-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

check: .venv/.requirements-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu: .venv/.requirements-dev
	$(BIN)/pytest -m cuda --numprocesses 4
	$(BIN)/python -m benchmarks.speed.gpu $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# A stamp for each requirements file, so that pip runs again only when the file changes.
.venv/.requirements .venv/.requirements-dev: .venv/.%: %.txt requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --requirement $<
	touch $@
