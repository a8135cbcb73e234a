PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv --quiet

.PHONY: install demo lint test test-all test-release benchmarks dist clean

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/adspark demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: install
	$(BIN)/pytest -n 2 --dist loadfile

# Also Airflow with spark-submit, Spark 3.5, viewfs, and killed jobs.
test-all: test .venv/airflow/installed .venv/spark35/installed
	$(BIN)/pytest -n 2 --dist loadgroup -m slow

# Before a release: a cluster that loses an executor, and the wheel and the committed source, each installed afresh.
test-release: dist/adspark.zip
	$(BIN)/pytest -n 2 -m release

# Airflow's Spark provider brings pyspark-client, which would overwrite pyspark.
.venv/airflow/installed: .venv/installed
	$(UV) venv --clear --python $(BIN)/python .venv/airflow
	$(UV) pip install --python .venv/airflow 'apache-airflow>=3.3,<3.4' 'apache-airflow-providers-apache-spark>=6.3,<7'
	touch $@

.venv/spark35/installed: .venv/installed
	$(UV) venv --clear --python $(BIN)/python .venv/spark35
	$(UV) pip install --python .venv/spark35 --editable . 'pyspark==3.5.*' 'numpy<2' 'pyarrow<22' setuptools
	touch $@

benchmarks: install
	$(BIN)/pip install --quiet --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks $(WHICH)

# For spark-submit on a cluster: --py-files dist/adspark.zip --archives dist/environment.tar.gz#environment
dist: dist/adspark.zip dist/environment.tar.gz

dist/adspark.zip: .venv/installed $(shell find adspark -type f -not -name '*.pyc')
	rm -rf build
	$(BIN)/python -m build --wheel --outdir build/wheel > /dev/null
	mkdir -p dist
	cp build/wheel/*.whl dist/
	cp build/wheel/*.whl $@

# The libraries without pyspark, which the cluster has. They need this Python's minor version on every node.
dist/environment.tar.gz: .venv/installed
	rm -rf build/environment
	$(UV) pip install --python $(BIN)/python --target build/environment --requirements pyproject.toml \
		--excludes conf/provided-by-the-cluster.txt $(foreach pin,$(CONSTRAINTS),'$(pin)')
	mkdir -p dist
	tar -C build/environment -cf - . | gzip -1 > $@

clean:
	rm -rf build dist *.egg-info
