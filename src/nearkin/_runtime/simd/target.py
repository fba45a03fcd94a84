"""What the processor that Numba compiles for can do."""

from numba.core.registry import cpu_target

# The code generator, unlike the host's feature list, honours NUMBA_CPU_NAME and NUMBA_CPU_FEATURES.
_triple, _, _features = cpu_target.target_context.codegen().magic_tuple()
FEATURES = frozenset(name[1:] for name in _features.split(",") if name.startswith("+"))

IS_X86 = _triple.startswith("x86_64")
REGISTER_BYTES = 64 if "avx512bw" in FEATURES else 32 if "avx2" in FEATURES else 16
HAS_VNNI = {64: "avx512vnni", 32: "avxvnni"}.get(REGISTER_BYTES) in FEATURES
HAS_BYTE_DOT = HAS_VNNI or "dotprod" in FEATURES

# So many accumulators of this size fill the register file, but for room to load their operands.
TILE_ROWS = 6
TILE_BYTES = REGISTER_BYTES * (2 if IS_X86 and REGISTER_BYTES < 64 else 4)
