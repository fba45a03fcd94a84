"""Distances. Each is computed by one function, and mapped onto a norm that search can bound."""
