"""Fewer dimensions: principal components and t-SNE."""
