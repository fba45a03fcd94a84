"""Search over a Dask array, on the workers of a `dask.distributed` cluster."""

from nearkin._runtime.extras import needs_extra

with needs_extra("dask", "nearkin.distributed"):
    from nearkin.search.cluster.index import ShardedIndex

__all__ = ["ShardedIndex"]
