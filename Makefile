# Every target sets up what it needs, from Python 3.11+ alone.
# PYTHON=/path/to/python chooses the interpreter. ARGS="-k name" goes to pytest.

DEV := .venv
DEMO := .venv-demo
LOCAL := .venv-local
CLIENTS := .venv-clients
COMMA := ,
# Tests start hundreds of processes, and with this set each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-all test-fleet lint test-browser test-real test-install test-clients test-docs docs clean dev-env tools-env demo-env local-env real-env clients-env

help:
	@echo "make demo          watch a real local model loop and recover"
	@echo "make test          run the tests that need no torch, key or network"
	@echo "make test-all      run lint and every test but the clients', installing the servers they need"
	@echo "make test-fleet    run the tests on real PostgreSQL and Temporal servers"
	@echo "make lint          check style, types and import layers"
	@echo "make test-browser  drive the dashboard in Chromium, which must be installed, as must PostgreSQL"
	@echo "make test-real     run the tests on a real model, a real llama-server and a real Ollama"
	@echo "make docs          build the manual into site/"
	@echo "make test-docs     build the manual, and run its examples"
	@echo "make test-install  install with pip, pipx and uv, and with the lowest declared versions"
	@echo "make test-clients  run real agent frameworks and coding CLIs, through the gateway and under hooks"
	@echo "make clean         remove the environments and caches"

demo: demo-env
	$(DEMO)/bin/supervisor run configs/local.toml

test: dev-env
	$(DEV)/bin/python -m pytest -n auto --dist worksteal --timeout 120 $(ARGS)

test-all: test lint test-docs test-install
	@sh scripts/with_programs.sh $(MAKE) test-fleet test-browser test-real

test-fleet: dev-env
	$(DEV)/bin/python -m pytest -m fleet --timeout 600 $(ARGS)

lint: tools-env
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy --strict supervisor scripts/reference scripts/mkdocs_hooks.py
	$(DEV)/bin/lint-imports

test-browser: dev-env
	$(DEV)/bin/python -m pytest -m browser $(ARGS)

test-real: real-env
	$(LOCAL)/bin/python -m pytest -rs -m "model or server" $(ARGS)

docs: tools-env
	NO_MKDOCS_2_WARNING=1 $(DEV)/bin/mkdocs build --strict

test-docs: docs
	$(DEV)/bin/python -m pytest -n auto -m docs $(ARGS)

test-install: tools-env
	$(DEV)/bin/python -m pytest -m install $(ARGS)

test-clients: dev-env clients-env
	$(DEV)/bin/python -m pytest -rs -m clients tests/clients $(ARGS)

clean:
	rm -rf $(DEV) $(DEMO) $(LOCAL) $(CLIENTS) .cache .*_cache build dist site

dev-env:
	@$(call install,$(DEV),dev,-e ".[dev]")

tools-env: dev-env
	@$(call install,$(DEV),tools,mkdocs-material pipx uv)

demo-env:
	@$(call install,$(DEMO),demo,--no-compile -e ".[local-light]")

local-env:
	@$(call install,$(LOCAL),local,-e ".[local$(COMMA)local-light]")

real-env: local-env
	@$(call install,$(LOCAL),real,-e ".[dev]" gguf numpy safetensors)

clients-env:
	@$(call install,$(CLIENTS),clients,--no-compile -r tests/clients/requirements.txt,tests/clients/requirements.txt)
	@sh scripts/install_coding_clis.sh $(CLIENTS)

# $(call install,FOLDER,STAMP,PIP ARGUMENTS[,PINS]). An environment is built again when the checkout has moved,
# when PYTHON names another interpreter, or when its own interpreter is gone. Packages are installed
# again when the files that choose them have changed.
define install
set -e; \
home="$$(pwd -P) $(PYTHON)"; \
if [ "$$(cat $(1)/.home 2>/dev/null)" != "$$home" ] || ! $(1)/bin/python -c "" 2>/dev/null; then \
	found=; \
	for python in $(if $(PYTHON),"$(PYTHON)",python3 python3.13 python3.12 python3.11 python3.14 python3.15 python); do \
		if "$$python" -c "import sys, ensurepip, venv; sys.exit(sys.version_info < (3, 11))" 2>/dev/null; then \
			found=$$python; break; \
		fi; \
	done; \
	if [ -z "$$found" ]; then \
		echo "No Python 3.11 or newer with venv and ensurepip was found (on Debian: python3-venv)." >&2; \
		echo "Install one, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python" >&2; \
		exit 2; \
	fi; \
	echo "Creating $(1)." >&2; \
	"$$found" -m venv --clear $(1); \
	echo "$$home" > $(1)/.home; \
fi; \
wanted=$$(cat pyproject.toml $(or $(4),constraints.txt) Makefile | cksum); \
if [ "$$(cat $(1)/.$(2) 2>/dev/null)" != "$$wanted" ]; then \
	echo "Installing into $(1). The first time can take a few minutes." >&2; \
	$(1)/bin/python -m pip install --disable-pip-version-check -c $(or $(4),constraints.txt) $(3) >&2; \
	echo "$$wanted" > $(1)/.$(2); \
fi
endef
