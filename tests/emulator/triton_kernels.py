"""Kernels for Triton to compile."""

import triton
import triton.language as tl


@triton.jit
def matmul(a, b, d, m, n, depth, B_BY_ROWS: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows, columns = tl.program_id(0) * M + tl.arange(0, M)[:, None], tl.program_id(1) * N + tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for start in range(0, depth, K):
        k = start + tl.arange(0, K)
        x = tl.load(a + rows * depth + k[None, :], rows < m, 0.0)
        y = tl.load(b + (k[:, None] * n + columns if B_BY_ROWS else columns * depth + k[:, None]), columns < n, 0.0)
        total = tl.dot(x, y, total, out_dtype=total.dtype)
    tl.store(d + rows * n + columns, total.to(d.dtype.element_ty), (rows < m) & (columns < n))


@triton.jit
def scaled_matmul(
    a, a_scales, b, b_scales, d, depth, A: tl.constexpr, B: tl.constexpr, SIZE: tl.constexpr, K: tl.constexpr
):
    """One tile. Both factors have k along their rows, with two values of e2m1 to a byte."""
    A_PACK: tl.constexpr = 2 if A == "e2m1" else 1
    B_PACK: tl.constexpr = 2 if B == "e2m1" else 1
    i = tl.arange(0, SIZE)
    total = tl.zeros((SIZE, SIZE), tl.float32)
    for start in range(0, depth, K):
        x = tl.load(a + (i[:, None] * depth + start) // A_PACK + tl.arange(0, K // A_PACK)[None, :])
        y = tl.load(b + (i[None, :] * depth + start) // B_PACK + tl.arange(0, K // B_PACK)[:, None])
        blocks = (i[:, None] * depth + start) // 32 + tl.arange(0, K // 32)[None, :]
        total = tl.dot_scaled(
            x, None if A == "bf16" else tl.load(a_scales + blocks), A, y, tl.load(b_scales + blocks), B, total
        )
    tl.store(d + i[:, None] * SIZE + i[None, :], total)


@triton.jit
def attention(q, k, v, out, length, rate, CAUSAL: tl.constexpr, D: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    rows, dims = tl.program_id(0) * M + tl.arange(0, M), tl.arange(0, D)
    own = rows[:, None] * D + dims[None, :]
    queries = tl.load(q + own, rows[:, None] < length, 0.0)
    total, weight = tl.zeros((M, D), tl.float32), tl.zeros((M,), tl.float32)
    peak = tl.full((M,), -float("inf"), tl.float32)
    for start in range(0, length, N):
        keys = start + tl.arange(0, N)
        scores = tl.dot(queries, tl.load(k + keys[None, :] * D + dims[:, None], keys[None, :] < length, 0.0)) * rate
        scores = tl.where(keys[None, :] <= (rows[:, None] if CAUSAL else length - 1), scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        powers, factor = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        values = tl.load(v + keys[:, None] * D + dims[None, :], keys[:, None] < length, 0.0)
        total = tl.dot(powers.to(values.dtype), values, total * factor[:, None])
        weight, peak = weight * factor + tl.sum(powers, 1), new_peak
    tl.store(out + own, (total / weight[:, None]).to(queries.dtype), rows[:, None] < length)


@triton.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    places, inside = tl.program_id(0) * width + columns, columns < width
    row = tl.load(x + places, inside, -float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + places, powers / tl.sum(powers, 0), inside)


@triton.jit
def layer_norm(x, gain, bias, out, width, epsilon, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    places, inside = tl.program_id(0) * width + columns, columns < width
    row = tl.load(x + places, inside, 0.0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row, 0) / width, 0.0)
    normal = centred / tl.sqrt(tl.sum(centred * centred, 0) / width + epsilon)
    tl.store(out + places, normal * tl.load(gain + columns, inside) + tl.load(bias + columns, inside), inside)


@triton.jit
def cumsum(x, out, AXIS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    places = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tl.store(out + places, tl.cumsum(tl.load(x + places), AXIS))


@triton.jit
def argmax(x, out, AXIS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    found = tl.argmax(tl.load(x + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]), AXIS)
    tl.store(out + tl.arange(0, found.shape[0]), found)


@triton.jit
def sort(x, out, COUNT: tl.constexpr):
    tl.store(out + tl.arange(0, COUNT), tl.sort(tl.load(x + tl.arange(0, COUNT))))


@triton.jit
def transpose(x, out, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    i, j = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    tl.store(out + j * ROWS + i, tl.load(x + i * COLUMNS + j))


@triton.jit
def convert(x, out, COUNT: tl.constexpr):
    tl.store(out + tl.arange(0, COUNT), tl.load(x + tl.arange(0, COUNT)).to(out.dtype.element_ty))


@triton.jit
def elementwise(x, y, out, count, scale, FORMULA: tl.constexpr, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a, b = tl.load(x + places, places < count), tl.load(y + places, places < count)
    if FORMULA == "affine":
        result = a * (scale * scale + 1).to(a.dtype) + b
    elif FORMULA == "gated":
        result = a * tl.sigmoid(a.to(tl.float32)) * b
    elif FORMULA == "clipped":
        result = tl.where(a > b, tl.minimum(tl.abs(a), 3), tl.maximum(b, -2) * 3)
    elif FORMULA == "smooth":
        a, b = a.to(tl.float32), b.to(tl.float32)
        result = tl.erf(a) + tl.log(1 + b * b) * tl.rsqrt(2 + a * a) + tl.sin(b) - tl.floor(a)
    elif FORMULA == "propagating":
        result = tl.maximum(a, tl.minimum(b, 1, tl.PropagateNan.ALL), tl.PropagateNan.ALL)
    else:
        result = (a // (b | 1)) ^ (a * b + (a >> 3))
    tl.store(out + places, result, places < count)
