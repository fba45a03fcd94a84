"""t-SNE: one module for each stage."""
