PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PYTEST_FLAGS ?= -n auto

.PHONY: demo wearer fleet bench test lint tools clean

demo: $(VENV)/.examples
	$(BIN)/python examples/digits/make_model.py build/digits
	$(BIN)/gradlet compile build/digits/digits.onnx -o build/digits/c --target cortex-m4 --lr 0.003
	$(BIN)/gradlet verify build/digits/c
	$(BIN)/gradlet train build/digits/c --data build/digits/train.npz --validate build/digits/test.npz

wearer: $(VENV)/.examples
	$(BIN)/python -m examples.watch.wearer build/wearer

fleet: $(VENV)/.examples $(VENV)/.fleet
	$(BIN)/python -m examples.watch.fleet build/fleet

test: $(VENV)/.test tools
	$(BIN)/pytest $(PYTEST_FLAGS)

bench: $(VENV)/.test tools
	$(BIN)/python benchmarks/performance.py

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

tools:
	@sh .ci/install-tools

clean:
	rm -rf build $(VENV)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gradlet needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[$*]'
	@touch $@
