PYTHON ?= python3
BIN := .venv/bin
PLUGINS := .venv-plugins/bin

.PHONY: demo test test-plugins clean

demo: .venv/installed
	$(BIN)/stepaudio demo --out runs/demo-$$(date +%Y%m%d-%H%M%S)

test: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-plugins: .venv-plugins/installed
	$(PLUGINS)/pytest plugins/stepaudio-dac plugins/stepaudio-encodec

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/tools: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]' \
		--editable plugins/stepaudio-csm --editable plugins/stepaudio-example
	touch $@

# DAC and EnCodec import torchaudio, and conda-forge has a pair with torch that matches.
.venv-plugins/installed: pyproject.toml plugins/*/pyproject.toml
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv-plugins --channel conda-forge \
		python=3.11 pip 'pytorch-cpu=2.10' 'torchaudio=2.10'
	$(PLUGINS)/pip install --quiet pytest --editable . \
		--editable plugins/stepaudio-dac --editable plugins/stepaudio-encodec
	touch $@

clean:
	rm -rf .venv .venv-plugins build dist *.egg-info plugins/*/*.egg-info
