PYTHON ?= python3
# Small and quick for a first look. ENCODER=siglip2, the program's own default, also searches by words.
ENCODER ?= dinov2-small
# Handed over in the environment, so that the shell never reads a folder's name.
export PHOTOS ENCODER

.PHONY: install run test test-slow lint docs schemas

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

run: install
	@.venv/bin/python examples/quick_start.py "$$ENCODER" "$$PHOTOS"

# Idle threads that spin would take the other process's core.
test: install
	OMP_WAIT_POLICY=PASSIVE OPENBLAS_THREAD_TIMEOUT=4 .venv/bin/python -m pytest --numprocesses 2 --dist loadfile

test-slow: install
	.venv/bin/python -m pytest -m slow

# Node.js is needed only to check the web page.
node_modules/.package-lock.json: package-lock.json
	npm ci

lint: install node_modules/.package-lock.json
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	npm run --silent lint

docs: install
	.venv/bin/mkdocs build --strict

schemas: install
	.venv/bin/python -m placelens.store.contract > schemas/store.json
	.venv/bin/python -m placelens.studies.schema > schemas/study.json
	.venv/bin/python -m placelens.api.contract > schemas/openapi.json
