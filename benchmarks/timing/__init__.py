"""The parts of `timings.py`. Each case takes a scale, 1 or 10."""
