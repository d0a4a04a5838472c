"""Benchmarks that time the code training runs, beside a baseline."""
