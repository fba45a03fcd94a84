"""The card: what lives in its memory, and the launches that turn limits into pairs."""

import math
import threading
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from nearkin._runtime.jit import Array
from nearkin.search.gpu import kernels

CAPACITY = 1 << 23  # hits, and pairs, in one launch
OPTIONS = {"enable_fp_fusion": False}  # kernels ask for it where they want it
# At these sizes sm_90 spills no register.
CODE_TILE = {"QUERIES": 128, "ROWS": 128, "num_warps": 8, "num_stages": 3, **OPTIONS}
DIRECT_TILE = {"QUERIES": 16, "ROWS": 512, "num_warps": 4, **OPTIONS}
HIT_TILE = {"LANES": 16, "AXES": 128, "num_warps": 4, **OPTIONS}
CODE_AXES = (128, 64, 32)  # in one product; tensor cores take no fewer bytes
NORMS = {1.0: kernels.MANHATTAN, 2.0: kernels.EUCLIDEAN, math.inf: kernels.CHEBYSHEV}

_turn = threading.Lock()  # one thread screens, with one set of buffers, while the others measure


class Points(NamedTuple):
    """Rows or queries on the card. No array has 2**31 values, so kernels count in 32 bits."""

    coordinates: Any
    error: float  # the most by which rounding has moved one
    codes: Any = None
    biases: Any = None

    def part(self, rows: slice) -> "Points":
        coordinates, codes, biases = (
            None if array is None else array[rows].contiguous()
            for array in (self.coordinates, self.codes, self.biases)
        )
        return Points(coordinates, self.error, codes, biases)


class Pairs(NamedTuple):
    """What passed, by query and then by total."""

    queries: Array
    totals: Array  # rounded down
    rows: Array
    in_vain: int  # pairs that passed the codes alone


class Card:
    def __init__(self, name: str) -> None:
        self.is_interpreted = triton.knobs.runtime.interpret
        number = int(name.partition(":")[2] or 0)
        if not self.is_interpreted and number >= torch.cuda.device_count():
            reason = (
                f"PyTorch finds {torch.cuda.device_count()} of them"
                if torch.version.cuda
                else "this build of PyTorch has no CUDA"
            )
            raise ValueError(f"device={name!r} needs an NVIDIA GPU, but {reason}.")
        if not self.is_interpreted and torch.cuda.get_device_capability(name) < (8, 0):
            raise ValueError(f"device={name!r} needs a GPU of compute capability 8.0 or more.")
        # An empty tensor pins down which card a plain "cuda" means, for all threads.
        self.device = torch.empty(0, device="cpu" if self.is_interpreted else name).device

    def free_bytes(self) -> float:
        if self.is_interpreted:
            return math.inf
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def upload(self, array: Array) -> Any:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(
            self.device, copy=True
        )

    def upload_codes(self, codes: Array) -> Any:
        """Upload signed bytes, and pad each row with zeros to whole products."""
        spare = -codes.shape[1] % (CODE_AXES[0] if codes.shape[1] > 256 else CODE_AXES[-1])
        return torch.nn.functional.pad(self.upload(codes.view(np.int8)), (0, spare))

    def screen(
        self, queries: Points, rows: Points, p: float, limits: Array, code_limits: Array | None
    ) -> Pairs | None:
        """Return the pairs within the limits, or None if they are too many for one launch."""
        with _turn, torch.cuda.device(-1 if self.is_interpreted else self.device):
            capacity = min(CAPACITY, len(queries.coordinates) * len(rows.coordinates))
            hits, found, keys = (
                torch.empty(size, dtype=dtype, device=self.device)
                for size, dtype in (
                    (3 * capacity, torch.int32),
                    (capacity, torch.int32),
                    (capacity, torch.int64),
                )
            )
            counts, bounds = self.upload(np.zeros(3, np.int64)), self.upload(limits)
            if code_limits is None:
                _screen_directly(queries, bounds, rows, p, hits, counts, capacity)
            else:
                _screen_codes(queries, self.upload(code_limits), rows, hits, counts, capacity)
            hit_count = counts.tolist()[0]
            if hit_count > capacity:
                return None
            kernels.screen_hits[triton.cdiv(max(hit_count, 1), HIT_TILE["LANES"]),](
                queries.coordinates,
                bounds,
                rows.coordinates,
                rows.coordinates.shape[1],
                hits,
                hit_count,
                keys,
                found,
                counts,
                capacity,
                NORMS[p],
                **HIT_TILE,
            )
            _, examined, count = counts.tolist()
            if count > capacity:
                return None
            keys, order = keys[:count].sort()
            halves, found = keys.cpu().numpy().view(np.int32), found[order].cpu().numpy()
        totals = halves[::2].view(np.float32)
        return Pairs(halves[1::2].copy(), totals.copy(), found, examined - count)


def _tiles(queries: Points, rows: Points, tile: dict[str, int]) -> tuple[int]:
    across = triton.cdiv(len(queries.coordinates), tile["QUERIES"])
    return (across * triton.cdiv(len(rows.coordinates), tile["ROWS"]),)


def _screen_codes(queries: Points, limits: Any, rows: Points, *output: Any) -> None:
    count, width = rows.codes.shape
    kernels.screen_codes[_tiles(queries, rows, CODE_TILE)](
        queries.codes,
        limits,
        len(limits),
        rows.codes,
        rows.biases,
        count,
        width,
        *output,
        AXES=next(axes for axes in CODE_AXES if width % axes == 0),
        **CODE_TILE,
    )


def _screen_directly(queries: Points, limits: Any, rows: Points, p: float, *output: Any) -> None:
    kernels.screen_directly[_tiles(queries, rows, DIRECT_TILE)](
        queries.coordinates.T.contiguous(),
        limits,
        len(limits),
        rows.coordinates.T.contiguous(),
        *rows.coordinates.shape,
        *output,
        NORMS[p],
        **DIRECT_TILE,
    )
