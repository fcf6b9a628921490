"""A store spread over the machines of a Dask cluster, with ordinary stores as its shards."""

from knnstore.errors import MissingExtraError

try:
    from knnstore.dask.manifest import ShardError
    from knnstore.dask.sharded import ShardedStore
except ModuleNotFoundError as error:
    raise MissingExtraError("knnstore.dask", "dask") from error

__all__ = ["ShardError", "ShardedStore"]
