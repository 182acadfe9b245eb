PYTHON ?= python3.11
BIN := .venv/bin
INSTALLED := .venv/.installed
LOCAL_TFX := .venv/tfx/tfx-python
TFX_PYTHON ?= $(LOCAL_TFX)

.PHONY: demo test test-browser test-cluster test-images test-tfx test-wheel bench lint install peers lock

demo: $(INSTALLED)
	$(BIN)/partrec demo

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile

# Needs chromium and chromedriver on PATH.
test-browser: $(INSTALLED)
	$(BIN)/pytest tests/browser

# Needs root and iproute2.
test-cluster: $(INSTALLED)
	tests/cluster/run

# Builds both images on substitute bases and runs them. Needs root, buildah, debootstrap and iproute2.
test-images: $(INSTALLED)
	tests/images/run

# TFX_PYTHON is any Python with tfx 1.13. Without it, one is built.
test-tfx: $(INSTALLED) $(filter $(LOCAL_TFX),$(TFX_PYTHON))
	TFX_PYTHON="$(TFX_PYTHON)" $(BIN)/pytest tests/tfx

$(LOCAL_TFX): tfx_bridge/make-environment requirements/tfx.txt | $(INSTALLED)
	PIP=$(BIN)/pip $< $(@D)

# Installs the wheel in an empty environment, and tests it there.
test-wheel: $(INSTALLED)
	tests/wheel/run

# The benchmarks that need no public data, at sizes that take minutes. docs/performance.md has the others.
bench: $(INSTALLED) .venv/pandas
	for name in interfaces history hotzones serving "ingestion peers" "prepare csv parquet"; do \
		$(BIN)/python -m benchmarks.$$name || exit; \
	done

lint: $(INSTALLED)
	$(BIN)/ruff .
	$(BIN)/black --check --quiet .
	.ci/types

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements/lock.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps -r requirements/lock.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

# The libraries that the benchmarks use as baselines.
peers: .venv/pandas
	$(BIN)/pip install --quiet --no-deps -r requirements/benchmarks.txt

.venv/pandas: requirements/pandas.txt | $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps --upgrade --target $@ -r $<

lock:
	PYTHON=$(PYTHON) requirements/update
