"""Lockstep against the fastest peer on the same work: `python -m benchmarks`."""
