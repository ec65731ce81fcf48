"""Speed and coverage studies: ``python -m benchmarks``."""
