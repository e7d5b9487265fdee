PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-upstream lint bench

demo: .venv/has-base
	$(BIN)/plumbfit fit "log(price) ~ mileage + age + make + body" examples/synthetic_used_cars.csv

test: .venv/has-test
	$(BIN)/python -m pytest -n auto

# scikit-learn's own tests on our estimators. docs/migrating.md explains those that fail.
test-upstream: .venv/has-test
	-$(BIN)/python tests/estimators/upstream.py

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pinned OpenBLAS kernels would slow the peers, and no bytecode cache would slow every start-up.
bench: .venv/has-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE -u PYTHONDONTWRITEBYTECODE $(BIN)/python -m benchmarks $(CASES)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable "$(if $(filter base,$*),.,.[$*])"
	touch $@
