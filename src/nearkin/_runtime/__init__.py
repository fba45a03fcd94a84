"""What kernels stand on: vectors, compilation with a disk cache, and the thread pool."""
