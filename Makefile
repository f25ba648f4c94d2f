PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN = .venv/bin
READY = .venv/.ready

# For the checks in other environments. RESOLUTION is highest, lowest-direct or, for test-versions, lock.
TEST_PYTHON ?= $(abspath $(BIN))/python
RESOLUTION ?= highest
# Their oldest releases have no wheels for newer Pythons.
WHEELS_ONLY = $(addprefix --only-binary=,numba numpy pandas pillow psutil pyarrow pyyaml regex scipy sentencepiece)
RESOLVE = $(if $(filter lock,$(RESOLUTION)),--constraints=requirements.lock,--resolution=$(RESOLUTION) $(WHEELS_ONLY))
OTHER = build/$(notdir $(TEST_PYTHON))-$(RESOLUTION)

.PHONY: install demo test test-kills test-archive test-sweep test-install test-versions test-ui lint lock benchmark

install: $(READY)

# Every stage is a new process, and without bytecode each would spend seconds compiling torch or MLflow.
$(READY): pyproject.toml requirements.lock
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --requirement requirements.lock --compile-bytecode
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	$(BIN)/python -m compileall -q src components pipelines
	touch $@

demo: $(READY)
	$(BIN)/vidcap run --demo --workspace workspace
	@echo; echo "A clip that the model has not seen, of a blue triangle that moves left:"
	$(BIN)/vidcap caption workspace/demo/unseen.mp4 --workspace workspace

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(PYTEST_FLAGS)

# Slower checks, for a release.
test-kills: $(READY)
	VIDCAP_KILLS=20 $(BIN)/python -m pytest tests/test_recovery.py -k killed

test-archive test-sweep: test-%: $(READY)
	$(BIN)/python -m pytest tests/release/check_$*.py

test-install: $(READY)
	VIDCAP_TEST_PYTHON="$(TEST_PYTHON)" VIDCAP_RESOLVE="$(RESOLVE)" $(BIN)/python -m pytest tests/release/check_install.py $(PYTEST_FLAGS)

test-versions: $(READY)
	$(BIN)/uv venv --quiet --clear --python $(TEST_PYTHON) $(OTHER)
	$(BIN)/uv pip install --quiet --python $(OTHER) --compile-bytecode $(RESOLVE) --editable .
	$(BIN)/uv pip install --quiet --python $(OTHER) boto3 cryptography hypothesis httpx pytest pytest-xdist scikit-learn
	$(OTHER)/bin/vidcap run --demo --workspace $(OTHER)/workspace
	$(MAKE) test BIN=$(OTHER)/bin --assume-old=$(READY)

test-ui: $(READY)
	$(BIN)/python -m pytest tests/release/check_ui.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@# import-linter needs the package in one piece, as it is installed.
	rm -rf build/lint && mkdir -p build/lint && cp -RL src/vidcap build/lint && cp -R components pipelines build/lint/vidcap
	PYTHONPATH=build/lint $(BIN)/lint-imports --no-cache

lock: $(READY)
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --no-annotate --quiet -o requirements.lock

benchmark: $(READY)
	$(BIN)/python -m benchmarks $(BENCHMARK_FLAGS)

include infra/infra.mk
