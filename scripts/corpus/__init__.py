"""The parts of `make_demo_corpus.py`."""
