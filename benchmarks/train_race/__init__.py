"""The two sides of `benchmarks/training.py`."""
