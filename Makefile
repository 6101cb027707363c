PYTHON ?= python3
TORCH ?= torch==2.13.0

BIN := .venv/bin
NATIVE_SOURCES := $(shell find torchvid/csrc -type f)
# torch finds ninja through PATH.
export PATH := $(CURDIR)/$(BIN):$(PATH)

# Installs $(2) and the list of requirements at $(1) in pyproject.toml.
define install_listed
$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))$(1), sep="\n")' > $@.txt
$(BIN)/pip install $(2) --requirement $@.txt
endef

.PHONY: demo test sanitize lint install

demo: install
	$(BIN)/python examples/train_classifier.py

test: install
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile -k 'not under_sanitizers'

# These tests compile the native sources three more times, and do not use the installed libraries.
sanitize: install
	$(BIN)/pytest --numprocesses=2 --dist=loadfile -k under_sanitizers

lint: .venv/linters.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)
	$(BIN)/lint-imports --no-cache

install: .venv/torchvid.stamp

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# The build requirements include NVIDIA's compiler. Installed here, they spare an isolated build its own copy of torch.
.venv/build.stamp: pyproject.toml | $(BIN)/pip
	$(call install_listed,["build-system"]["requires"],'$(TORCH)')
	touch $@

.venv/torchvid.stamp: .venv/build.stamp setup.py $(NATIVE_SOURCES)
	$(BIN)/pip install --no-build-isolation --editable '.[test]'
	touch $@

.venv/linters.stamp: .venv/torchvid.stamp
	$(call install_listed,["dependency-groups"]["lint"])
	touch $@
