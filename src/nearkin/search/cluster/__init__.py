"""Search over rows that are spread across Dask workers. Only `nearkin.distributed` is public."""
