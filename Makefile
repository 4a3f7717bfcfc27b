PYTHON ?= python3
BIN := .venv/bin

.PHONY: help install demo test test-long gpu-check lint site surface agreement bench

help: ## List these commands
	@grep -h '^[a-z-]*:.*## ' $(MAKEFILE_LIST) | sed 's/:.*## /\t/'

install: .venv/installed ## Create .venv and install the toolbox into it

demo: .venv/installed ## Train a small detector on generated scenes
	$(BIN)/tbx demo

test: .venv/installed-dev ## Run the tests; TOOLBOX_TEST_DATA adds those on public data
	$(BIN)/python -m compileall -q toolbox  # once, and not in each process that a test starts
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile $(ARGS)

test-long: .venv/installed-dev ## Run the slow tests: many kills, flat memory, every export
	$(BIN)/pytest -m long -s $(ARGS)

gpu-check: .venv/installed ## Check and time the operators, every family and resuming on the best device
	$(BIN)/python -m tools.gpu_check $(ARGS)

agreement: .venv/installed-dev ## Compare imported models with MMDetection and MMRotate, installed in PEER=FOLDER
	$(BIN)/python -m tools.agreement $(PEER) $(ARGS)

bench: .venv/installed-dev ## Time the toolbox beside its peers in PEER=FOLDER and YOLO=FOLDER; DATA=FOLDER holds bccd and ssdd
	$(BIN)/python -m tools.benchmarks.peers $(PEER) $(if $(YOLO),--ultralytics $(YOLO)) $(if $(DATA),--data $(DATA)) $(ARGS)

lint: .venv/installed-dev ## Check style, types and the import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

site: .venv/installed-dev ## Build the manual and the reference into site/
	$(BIN)/python tools/build_site.py site

surface: .venv/installed-dev ## Record new public names, which later versions must then keep
	$(BIN)/python tests/public_surface.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install -e .
	@touch $@

.venv/installed-dev: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	@touch .venv/installed $@
