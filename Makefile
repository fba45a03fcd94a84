PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNEL_TESTS := tests/runtime/test_simd.py tests/search/test_exactness.py \
	tests/search/test_ordering.py tests/metrics/test_screens.py tests/reduce/test_kernels.py
PENGUINS := examples/penguins.csv
PEERS := quitefastmst pykdtree flannrust pynear faiss-cpu scikit-learn-intelex openTSNE tsne-h2pack pynndescent pandas

TORCH ?= torch==2.13.0

.PHONY: demo test lint test-unit test-targets test-sklearn test-gpu benchmark

demo: $(VENV)/installed
	mkdir -p demo
	$(BIN)/nearkin fit $(PENGUINS) --target species -o demo/model.nk --report demo/report.html
	$(BIN)/nearkin predict demo/model.nk $(PENGUINS) --probabilities -o demo/predictions.csv
	head -n 3 demo/predictions.csv
	$(BIN)/nearkin explain demo/model.nk $(PENGUINS) --row 74
	$(BIN)/nearkin embed $(PENGUINS) --color species --ignore year --plot demo/map.png

test: lint test-unit test-targets test-sklearn

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-unit: $(VENV)/installed-dev
	$(BIN)/pytest -q -n auto --dist loadfile

# The same kernels, compiled for processors with narrower vectors.
test-targets: $(VENV)/installed-dev
	if grep -qs avx2 /proc/cpuinfo; then NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=+avx2,+fma \
		$(BIN)/pytest -q -n auto --dist loadfile $(KERNEL_TESTS); fi
	NUMBA_CPU_NAME=generic $(BIN)/pytest -q -n auto --dist loadfile $(KERNEL_TESTS)

# scikit-learn's own tests, run on our classes.
test-sklearn: $(VENV)/installed-dev
	SKLEARN_RUN_FLOAT32_TESTS=1 $(BIN)/pytest -q -n auto -c tests/drop_in/pytest.ini -p rebinding --pyargs \
		sklearn.neighbors.tests.test_neighbors sklearn.decomposition.tests.test_pca \
		sklearn.manifold.tests.test_t_sne

# On a GPU if there is one, and else in Triton's interpreter.
test-gpu: $(VENV)/installed-gpu
	$(BIN)/pytest -q -n auto --maxprocesses 4 tests/gpu

benchmark: $(VENV)/installed
	-for peer in $(PEERS); do $(BIN)/pip install -q $$peer; done
	$(BIN)/python benchmarks/race.py $(ARGS)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/installed-gpu: $(VENV)/installed-dev
	$(BIN)/pip install -q -e '.[gpu]' '$(TORCH)'
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install -q -e '.[dev,dask]'
	touch $@
