"""The Triton kernels. Two screen tiles of queries and rows, and a third screens their survivors.

A tile leaves only *hits*: a query, the first of 32 rows, and a bit for each row that passed. Both
hits and pairs are counted in full but written only while they fit, so the caller sees an overflow.
"""

import triton
import triton.language as tl

# A norm's p, as a constant of a kernel.
MANHATTAN, EUCLIDEAN, CHEBYSHEV = tl.constexpr(1), tl.constexpr(2), tl.constexpr(0)
# The places in `counts`.
HITS, EXAMINED, PAIRS = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


@triton.jit
def _corner(query_count: tl.int32, QUERIES: tl.constexpr, ROWS: tl.constexpr) -> tl.tuple:
    """Return a tile's first query and row. Tiles that run together share their rows in cache."""
    across = tl.cdiv(query_count, QUERIES)
    return tl.program_id(0) % across * QUERIES, tl.program_id(0) // across * ROWS


@triton.jit
def _lanes(first: tl.int32, count: tl.int32, LANES: tl.constexpr) -> tl.tensor:
    """Number a side of a tile. Lanes past the end repeat the last, so that no load needs a mask."""
    return tl.minimum(first + tl.arange(0, LANES), count - 1)


@triton.jit
def _reserve(counter: tl.tensor, is_wanted: tl.tensor) -> tl.tensor:
    """Give each wanted lane the next free slot of a list, with one atomic addition for all."""
    ones = is_wanted.to(tl.int32)
    count = tl.sum(ones).to(tl.int64)
    return tl.atomic_add(counter, count, count > 0, sem="relaxed") + tl.cumsum(ones) - 1


@triton.jit
def _note_hits(
    passes: tl.tensor,
    first_query: tl.int32,
    query_count: tl.int32,
    first_row: tl.int32,
    row_count: tl.int32,
    hits: tl.tensor,
    counts: tl.tensor,
    capacity: tl.int32,
) -> None:
    QUERIES: tl.constexpr = passes.shape[0]
    WORDS: tl.constexpr = passes.shape[1] // 32
    bits = tl.where(passes, (1 << tl.arange(0, WORDS * 32) % 32)[None, :], 0)
    masks = tl.reshape(tl.sum(tl.reshape(bits, (QUERIES, WORDS, 32)), axis=2), (QUERIES * WORDS,))
    query = first_query + tl.arange(0, QUERIES * WORDS) // WORDS
    row = first_row + tl.arange(0, QUERIES * WORDS) % WORDS * 32
    # Lanes past the end are dropped here, where they are 32 times fewer.
    real = tl.where(query < query_count, tl.maximum(row_count - row, 0), 0)
    masks = tl.where(real < 32, masks & ~(-1 << real % 32), masks)
    slots = _reserve(counts + HITS, masks != 0)
    fits = (masks != 0) & (slots < capacity)
    tl.store(hits + 3 * slots, query, fits)
    tl.store(hits + 3 * slots + 1, row, fits)
    tl.store(hits + 3 * slots + 2, masks, fits)


@triton.jit
def _add_gaps(totals: tl.tensor, gaps: tl.tensor, NORM: tl.constexpr) -> tl.tensor:
    if NORM == EUCLIDEAN:
        totals = tl.fma(gaps, gaps, totals)
    elif NORM == MANHATTAN:
        totals += tl.abs(gaps)
    else:
        totals = tl.maximum(totals, tl.abs(gaps))
    return totals


@triton.jit(do_not_specialize=["query_count", "row_count", "capacity"])
def screen_codes(
    queries: tl.tensor,
    limits: tl.tensor,
    query_count: tl.int32,
    codes: tl.tensor,
    biases: tl.tensor,
    row_count: tl.int32,
    width: tl.int32,
    hits: tl.tensor,
    counts: tl.tensor,
    capacity: tl.int32,
    QUERIES: tl.constexpr,
    ROWS: tl.constexpr,
    AXES: tl.constexpr,
) -> None:
    """`EuclideanGrid` on tensor cores, exact in 32-bit integers. `AXES` divides the width."""
    first_query, first_row = _corner(query_count, QUERIES, ROWS)
    query, row = _lanes(first_query, query_count, QUERIES), _lanes(first_row, row_count, ROWS)
    left = queries + query[:, None] * width + tl.arange(0, AXES)[None, :]
    right = codes + row[None, :] * width + tl.arange(0, AXES)[:, None]
    totals = tl.broadcast_to(tl.load(biases + row)[None, :], (QUERIES, ROWS))
    for axis in range(0, width, AXES):
        totals = tl.dot(tl.load(left + axis), tl.load(right + axis), totals, out_dtype=tl.int32)
    passes = totals <= tl.load(limits + query)[:, None]
    _note_hits(passes, first_query, query_count, first_row, row_count, hits, counts, capacity)


@triton.jit(do_not_specialize=["query_count", "row_count", "capacity"])
def screen_directly(
    queries: tl.tensor,
    limits: tl.tensor,
    query_count: tl.int32,
    points: tl.tensor,
    row_count: tl.int32,
    width: tl.int32,
    hits: tl.tensor,
    counts: tl.tensor,
    capacity: tl.int32,
    NORM: tl.constexpr,
    QUERIES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """`DirectScreen`, in the type of the queries. They and the points come column by column."""
    first_query, first_row = _corner(query_count, QUERIES, ROWS)
    query, row = _lanes(first_query, query_count, QUERIES), _lanes(first_row, row_count, ROWS)
    totals = tl.zeros((QUERIES, ROWS), queries.dtype.element_ty)
    for axis in range(width):
        left = tl.load(queries + axis * query_count + query)
        right = tl.load(points + axis * row_count + row).to(left.dtype)
        totals = _add_gaps(totals, left[:, None] - right[None, :], NORM)
    passes = totals <= tl.load(limits + query)[:, None]
    _note_hits(passes, first_query, query_count, first_row, row_count, hits, counts, capacity)


@triton.jit(do_not_specialize=["hit_count", "capacity"])
def screen_hits(
    queries: tl.tensor,
    limits: tl.tensor,
    points: tl.tensor,
    width: tl.int32,
    hits: tl.tensor,
    hit_count: tl.int32,
    keys: tl.tensor,
    rows: tl.tensor,
    counts: tl.tensor,
    capacity: tl.int32,
    NORM: tl.constexpr,
    LANES: tl.constexpr,
    AXES: tl.constexpr,
) -> None:
    """Put each row of the hits through `DirectScreen`, and list the pairs that pass.

    A pair's key holds its query above a float32 that its total is no less than.
    """
    hit = tl.program_id(0) * LANES + tl.arange(0, LANES)
    query = tl.load(hits + 3 * hit, hit < hit_count, other=0)
    first_row = tl.load(hits + 3 * hit + 1, hit < hit_count, other=0)
    masks = tl.load(hits + 3 * hit + 2, hit < hit_count, other=0)
    limit = tl.load(limits + query)
    examined = tl.zeros((LANES,), tl.int64)
    while tl.max((masks != 0).to(tl.int32)) > 0:
        is_live, lowest = masks != 0, masks & -masks
        # The exponent of a power of two is the position of its bit.
        row = first_row + (lowest.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255) - 127
        totals = tl.zeros((LANES, AXES), queries.dtype.element_ty)
        for start in range(0, width, AXES):
            axes = start + tl.arange(0, AXES)[None, :]
            is_real = is_live[:, None] & (axes < width)
            left = tl.load(queries + query[:, None] * width + axes, is_real, other=0)
            right = tl.load(points + row[:, None] * width + axes, is_real, other=0)
            totals = _add_gaps(totals, left - right.to(left.dtype), NORM)
        total = tl.max(totals, axis=1) if NORM == CHEBYSHEV else tl.sum(totals, axis=1)
        passes = is_live & (total <= limit)
        slots = _reserve(counts + PAIRS, passes)
        below = tl.maximum(total.to(tl.float32).to(tl.int32, bitcast=True) - 1, 0)
        tl.store(keys + slots, query.to(tl.int64) << 32 | below, passes & (slots < capacity))
        tl.store(rows + slots, row, passes & (slots < capacity))
        masks, examined = masks ^ lowest, examined + is_live.to(tl.int64)
    tl.atomic_add(counts + EXAMINED, tl.sum(examined), sem="relaxed")
