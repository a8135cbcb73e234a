PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv --quiet

.PHONY: install demo lint test test-all test-s3 test-cluster test-release benchmarks benchmark-cluster dist bidder clean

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

# Also Airflow with spark-submit, Spark 3.5, and killed jobs.
test-all: test .venv/open-bandit/installed .venv/airflow/installed .venv/spark35/installed
	$(BIN)/pytest -n 2 --dist loadgroup -m slow

# Hadoop's S3 connector against a local S3 server that fails.
S3A := SPARK_DIST_CLASSPATH='$(CURDIR)/.venv/s3a/jars/*'
test-s3: .venv/s3a/installed
	$(S3A) $(BIN)/pytest -n 2 -m 's3 and not thorough' tests/cluster

# More of those failures, and a master and two workers on hosts of their own. It needs Linux, iproute2 and namespaces.
ISOLATED := unshare --map-root-user --net --mount sh -c 'ip link set lo up && exec "$$@"' -
test-cluster: .venv/s3a/installed .venv/airflow/installed dist
	$(S3A) $(BIN)/pytest -n 2 -m s3 tests/cluster
	$(ISOLATED) $(BIN)/pytest -m hosts tests/cluster

# Before a release: the wheel and the committed source, each installed afresh, and the flows that are too long for CI.
test-release: dist/adspark.zip
	$(BIN)/pytest -n 2 -m release

# Airflow's Spark provider brings pyspark-client, which would overwrite pyspark.
.venv/airflow/installed: .venv/installed
	$(UV) venv --clear --python $(BIN)/python .venv/airflow
	$(UV) pip install --python .venv/airflow 'apache-airflow>=3.3,<3.4' 'apache-airflow-providers-apache-spark>=6.3,<7'
	touch $@

# Neither pyspark, Debian nor conda-forge has the connector. AWS's own package for Spark does.
.venv/s3a/installed: .venv/installed
	rm -rf .venv/s3a
	$(UV) pip install --python $(BIN)/python --no-deps --target .venv/s3a/package sagemaker-pyspark==1.4.5
	mkdir .venv/s3a/jars
	cd .venv/s3a/package/sagemaker_pyspark/jars && mv hadoop-aws-*.jar aws-java-sdk-bundle-*.jar ../../../jars
	touch $@

.venv/open-bandit/installed: .venv/installed
	$(UV) pip install --python $(BIN)/python --no-deps --target .venv/open-bandit obp==0.4.1
	touch $@

.venv/spark35/installed: .venv/installed
	$(UV) venv --clear --python $(BIN)/python .venv/spark35
	$(UV) pip install --python .venv/spark35 --editable . 'pyspark==3.5.*' 'numpy<2' 'pyarrow<22' setuptools
	touch $@

benchmarks: install
	$(BIN)/pip install --quiet --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks $(WHICH)

benchmark-cluster: .venv/s3a/installed dist
	$(ISOLATED) $(BIN)/python -m benchmarks.cluster

# For spark-submit on a cluster: --py-files dist/adspark.zip --archives dist/environment.tar.gz#environment
dist: dist/adspark.zip dist/environment.tar.gz

dist/adspark.zip: .venv/installed $(shell find adspark -type f -not -name '*.pyc')
	rm -rf build/wheel build/lib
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

# A wheel for a bidder, which needs only NumPy and xxhash.
SERVING := $(addprefix adspark/,__init__.py py.typed errors.py times.py serving/*.py maths/__init__.py maths/drift.py maths/linear.py maths/policy.py)
bidder: install
	rm -rf build/bidder
	mkdir -p build/bidder
	tar -cf - $(SERVING) | tar -xf - -C build/bidder
	cp bidder/pyproject.toml build/bidder
	$(BIN)/python -m build --wheel --outdir dist build/bidder > /dev/null

clean:
	rm -rf build dist *.egg-info
