"""Cutting a Dask array into chunks of rows, and dealing those out to workers as shards."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nearkin._runtime.pool import spans

SHARD_BYTES = 1 << 29  # a larger shard searches faster, but its build holds it three times


class Chunk(NamedTuple):
    span: slice
    future: Any

    @property
    def size(self) -> int:
        return int(self.span.stop - self.span.start)


def cut(array: Any, most_rows: int) -> Any:
    """Split the chunks that have over `most_rows` rows, and drop the empty ones."""
    sizes = tuple(
        piece.stop - piece.start
        for length in filter(None, array.chunks[0])
        for piece in spans(length, -(-length // -(-length // most_rows)))
    )
    # Unlike Dask's peer-to-peer method, plain tasks need no restart when a worker is lost.
    return array.rechunk((sizes, -1), method="tasks")


def deal(
    chunks: Sequence[Chunk], homes: Mapping[str, Sequence[str]], workers: Sequence[str], most: int
) -> list[tuple[str, list[Chunk]]]:
    """Make shards of up to `most` rows. A chunk stays where it is, if that worker has room."""
    share = sum(chunk.size for chunk in chunks) / len(workers)
    loads = dict.fromkeys(workers, 0)
    owned: dict[str, list[Chunk]] = {worker: [] for worker in workers}
    homeless = []
    for chunk in sorted(chunks, key=lambda chunk: -chunk.size):
        home = next(iter(homes.get(chunk.future.key, ())), "")
        if home in loads and loads[home] + chunk.size / 2 <= share:
            owned[home].append(chunk)
            loads[home] += chunk.size
        else:
            homeless.append(chunk)
    for chunk in homeless:
        home = min(loads, key=loads.__getitem__)
        owned[home].append(chunk)
        loads[home] += chunk.size

    shards: list[tuple[str, list[Chunk]]] = []
    for worker, own in owned.items():
        room = 0
        for chunk in sorted(own, key=lambda chunk: chunk.span.start):
            if chunk.size > room:
                shards.append((worker, []))
                room = most
            shards[-1][1].append(chunk)
            room -= chunk.size
    return shards
