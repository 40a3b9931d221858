PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PYTEST_FLAGS ?= -n auto --dist worksteal

.PHONY: words words-on-qemu machine demo wearer fleet renode bench test lint tools clean

demo: $(VENV)/.examples
	$(BIN)/python examples/digits/make_model.py build/digits
	$(BIN)/gradlet compile build/digits/digits.onnx -o build/digits/c --target cortex-m4 --lr 0.003
	$(BIN)/gradlet verify build/digits/c
	$(BIN)/gradlet train build/digits/c --data build/digits/train.npz --validate build/digits/test.npz

words: $(VENV)/.examples
	@command -v espeak-ng >/dev/null || sh .ci/install-tools
	$(BIN)/python -m examples.words.make_model build/words
	$(BIN)/gradlet compile build/words/words.onnx -o build/words/c --target cortex-m4 --recipe examples/words/recipe.toml
	$(BIN)/gradlet verify build/words/c
	rm -f build/words/learned.bin
	$(BIN)/gradlet train build/words/c --data build/words/learn --validate build/words/test --checkpoint build/words/learned.bin
	$(BIN)/python -m examples.words.listen build/words/c build/words/learned.bin build/words/test build/words/unknown

words-on-qemu: words tools
	$(BIN)/python -m examples.on_qemu build/words/c examples/words/main.c build/words

machine: $(VENV)/.examples tools
	$(BIN)/python -m examples.machine.simulate build/machine
	$(BIN)/gradlet new 36 -o build/machine/machine.onnx
	$(BIN)/gradlet compile build/machine/machine.onnx -o build/machine/c --target cortex-m4 --recipe examples/machine/recipe.toml
	$(BIN)/python -m examples.on_qemu build/machine/c examples/machine/main.c build/machine

wearer: $(VENV)/.examples
	$(BIN)/python -m examples.watch.wearer build/wearer

fleet: $(VENV)/.examples $(VENV)/.fleet
	$(BIN)/python -m examples.watch.fleet build/fleet

renode: $(VENV)/.examples tools
	$(BIN)/python tests/ports/renode/run.py build/renode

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

# One installation, in place of one for each extra.
$(VENV)/.all: $(VENV)/.lint,test
	@touch $@ $(addprefix $(VENV)/.,examples fleet lint test)

# One stamp for each extra of pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[$*]'
	@touch $@
