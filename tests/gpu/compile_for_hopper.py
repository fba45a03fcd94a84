"""Compile what the engine launches for sm_90, with no card, and print each kernel's instructions.

The launches are the engine's own, so they get the signatures that they would get on a card.
"""

import json
import re

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from nearkin import Index
from nearkin.search.gpu import card


class Hopper:
    """As much of a driver as compiling asks for."""

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_only(kernel, *arguments, grid, warmup, **options):
    compiled = run(kernel, *arguments, grid=grid, warmup=True, **options)
    assert compiled.asm["cubin"]
    built[compiled.hash] = {
        "name": compiled.name,
        "shared": compiled.metadata.shared,
        "instructions": sorted(set(re.findall(r"^\s+([a-z][\w.]+)", compiled.asm["ptx"], re.M))),
    }


def on_the_host(self, name):
    self.is_interpreted, self.device = True, torch.device("cpu")


built, run = {}, triton.JITFunction.run
triton.runtime.driver.set_active(Hopper())
triton.JITFunction.run, card.Card.__init__ = compile_only, on_the_host
for metric, dtype, width in [
    ("euclidean", np.float32, 768),
    ("euclidean", np.float64, 64),
    ("euclidean", np.uint8, 19),
    ("euclidean", np.float32, 1),
    ("manhattan", np.float32, 19),
    ("manhattan", np.uint8, 64),
    ("chebyshev", np.float64, 19),
]:
    rows = (np.random.default_rng(0).random((50, width)) * 200).astype(dtype)
    Index(rows, metric, device="cuda").query_radius(rows, 1)
print(json.dumps(list(built.values())))
