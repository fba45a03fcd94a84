"""Hamming and Jaccard distances over rows of bits, packed 64 to a word."""

from typing import NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, methods
from nearkin._runtime.simd import count_ones, peek
from nearkin.metrics.base import Metric
from nearkin.metrics.norms import Mismatch


def pack(bits: Array) -> Array:
    """Pack rows of booleans or bytes into 64-bit words, with a bit set for each non-zero."""
    octets = np.packbits(np.ascontiguousarray(bits), axis=1)
    spare = -octets.shape[1] % 8
    return (np.pad(octets, ((0, 0), (0, spare))) if spare else octets).view(np.int64)


def unpack(words: Array, width: int) -> Array:
    return np.unpackbits(words.view(np.uint8), axis=1, count=width).view(np.bool_)


@methods
class BitHamming(NamedTuple):
    """A query's words are followed by as many that mark its values other than 0 and 1."""

    width: int

    def distance(self, query: Array, row: Array) -> float:
        differing = 0
        for word in range(len(row)):
            foreign = peek(query, len(row) + word)
            differing += count_ones((peek(query, word) ^ peek(row, word)) | foreign)
        return differing / self.width

    def radius(self, distance: float) -> float:
        return distance


@methods
class BitJaccard(BitHamming):
    """Two empty sets are at distance 0."""

    def distance(self, query: Array, row: Array) -> float:
        differing = either = 0
        for word in range(len(row)):
            differing += count_ones(peek(query, word) ^ peek(row, word))
            either += count_ones(peek(query, word) | peek(row, word))
        return differing / max(either, 1)


class HammingMetric(Metric):
    """The share of positions that differ."""

    def __init__(self) -> None:
        super().__init__("hamming", Mismatch())


class JaccardMetric(Metric):
    """Of the positions that are non-zero in either row, the share that is zero in the other."""

    def __init__(self) -> None:
        super().__init__("jaccard", Mismatch())
