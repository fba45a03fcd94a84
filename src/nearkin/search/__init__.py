"""Exact search. Engines find candidates, a metric measures them, and a collector keeps the best."""
