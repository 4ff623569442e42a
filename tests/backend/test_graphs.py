"""What surrounds the operators: sizes, strides, mutation, memory, options and the model's own kernels."""

import sys

import pytest
import torch
from backend.support import Compiled, check, copied, device_of, integers, normal, places
from machines import GPU_MARKS
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import tileroller as tr
from tileroller.api import building
from tileroller.errors import Unfit
from tileroller.plan.nest import Product
from tileroller.pytorch import convert
from tileroller.pytorch.backend import compiler, generation, progress, steps


def block(x, gain, up, down):
    normed = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * gain
    return x + functional.silu(normed @ up.T) @ down.T


def block_weights(place, grad=False):
    return [normal(place, *shape, grad=grad) for shape in ((16,), (24, 16), (16, 24))]


@places("gfx942")
def test_equal_layers_share_kernels_and_fuse_with_their_products(place):
    def model(x, layers):
        for weights in layers:
            x = block(x, *weights)
        return x

    compiled = check(model, place, normal(place, 5, 16), [block_weights(place) for _ in range(3)], tolerance=1e-3)
    uses = [(use.operators, use.calls) for use in compiled.reports[0].kernels]
    assert uses == [(("aten.mean", "aten.mm"), 3), (("aten.mm",), 3)]
    assert compiled.launches == [6]


@places("sm_90a")
def test_one_graph_serves_all_sizes(place):
    def function(x, w, shift):
        rows = x.flatten(0, 1)
        positions = torch.arange(rows.shape[0] + shift, device=x.device)
        return (rows @ w)[1:] / x.shape[1], positions * shift, x.new_ones(x.shape[0] * 2), x.shape[1] + 1

    compiled = Compiled(function, place, dynamic=True)
    for batch, length, shift in ((2, 5, 4), (3, 7, 9), (5, 2, 2)):
        x, w = normal(place, batch, length, 8, grad=True), normal(place, 8, 6, grad=True)
        check(function, place, x, w, shift, compiled=compiled)
    assert [report.name for report in compiled.reports] == ["forward", "backward"]


@places("sm_90a")
def test_a_later_size_that_is_refused_runs_in_pytorch_and_is_reported_once(place):
    def function(x, rows, length, total):
        total += 1
        return x.expand(length, 4)[rows] * (length % 7), total

    compiled = Compiled(function, place, dynamic=True)
    arguments = normal(place, 1, 4), integers(place, 0, 5, 3)
    for length, left in ((5, ()), (2**31, ["aten.index", "aten.mul"]), (2**31 + 1, ["aten.index", "aten.mul"])):
        check(function, place, *arguments, length, normal(place, 2), compiled=compiled, in_pytorch=left)
    assert compiled.launches == [2, 0]


def test_an_index_outside_its_axis_is_no_refusal():
    compiled = Compiled(lambda x, rows: x[rows], "sm_90a")
    with pytest.raises(tr.Error, match="outside its axis"):
        compiled(torch.ones(3), torch.tensor([3]))
    assert not compiled.in_pytorch


@places("gfx942")
def test_sizes_that_depend_on_data(place):
    def function(x):
        return x[x > 0].exp().sum() + x.sum(), x * x.argmax().item()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        left = ["aten.index", "aten.exp", "aten.sum", "aten._local_scalar_dense"]
        check(function, place, normal(place, 9), in_pytorch=left)


@places("gfx942")
def test_results_have_the_strides_and_aliases_of_eager_mode(place):
    def function(x):
        y = x.permute(2, 0, 1) * 2
        return y, y[1], x[:, 1], x.clone(), y.contiguous(), y.sum(0).expand(2, 3, 4)

    x = normal(place, 3, 8, 5)[:, ::2]
    found, expected = Compiled(function, place)(x), function(x)
    torch.testing.assert_close(found, expected, check_stride=True)
    owners = [[y.untyped_storage().data_ptr() for y in (x, *results)] for results in (found, expected)]
    assert [owners[0].index(y) for y in owners[0]] == [owners[1].index(y) for y in owners[1]]


@places("gfx942")
def test_a_cache_is_updated_in_place(place):
    def step(cache, length, x, w):
        positions = length + torch.arange(x.shape[1], device=x.device)
        cache.index_copy_(1, positions, x @ w)
        length += x.shape[1]
        is_filled = torch.arange(cache.shape[1], device=x.device) <= positions[-1]
        return torch.where(is_filled[:, None], cache, 0).sum(1)

    arguments = normal(place, 2, 12, 8), integers(place, 3, 4), normal(place, 2, 2, 8), normal(place, 8, 8)
    compiled = check(step, place, *arguments)
    assert compiled.launches == [4]  # the product, its rows into the cache, the sum, and the length
    assert [use.compiled.report.temporary_bytes for use in compiled.reports[0].kernels] == [0] * 4


@places("gfx942")
def test_slices_are_written_in_place(place):
    def function(a, b, x):
        a[:, 2:4] = x.exp()
        b[1] = x[0]

    compiled = check(function, place, normal(place, 3, 50), normal(place, 50, 2), normal(place, 3, 2))
    assert compiled.launches == [2]


@places("gfx942")
def test_inputs_are_read_before_they_are_written(place):
    def function(a, b, c, d, e, rows):
        old, total = a.clone(), c.sum(0)
        a.copy_(b)
        b.copy_(old.T)
        c[rows] = 1.0
        d[1:3] = total * 2
        e.add_(e.T.clone())
        return old + d, total, c * 2

    check(function, place, *(normal(place, 4, 4) for _ in range(5)), integers(place, 0, 4, 2))


@places("gfx942")
def test_a_counter_that_a_mask_is_made_of_may_change_before_the_backward_pass(place):
    def function(x, length):
        is_kept = torch.arange(8, device=x.device) < length
        length += 2
        return torch.where(is_kept, x, 0).exp()

    check(function, place, normal(place, 8, grad=True), integers(place, 3, 4))


@places("gfx942")
def test_dropout_keeps_no_mask_and_follows_the_seed(place):
    compiled, x = Compiled(lambda x: functional.dropout(x * 2, 0.25), place), normal(place, 40, 50, grad=True)
    saved = []
    torch.manual_seed(1)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()) or x, lambda x: x):
        y = compiled(x)
    y.sum().backward()
    assert saved == [1] and 0.2 < (y == 0).float().mean() < 0.3
    torch.testing.assert_close((y, x.grad), (x * 2 / 0.75 * (y != 0), 2 / 0.75 * (y != 0)))
    assert not torch.equal(compiled(x), y)
    torch.manual_seed(1)
    assert torch.equal(compiled(x), y)
    assert compiled.in_pytorch.keys() == {"aten.randint"}


@pytest.mark.sampled(share=1 / 2)
@pytest.mark.parametrize("wrapper", ["checkpoint", "autocast"])
@places("gfx950")
def test_training(wrapper, place):
    def function(x, *weights):
        if wrapper == "checkpoint":
            return checkpoint(block, x, *weights, use_reentrant=False)
        with torch.autocast(device_of(place), torch.float16):
            return block(x, *(w / 4 for w in weights))

    check(function, place, normal(place, 5, 16, grad=True), *block_weights(place, grad=True), tolerance=5e-3)


@tr.kernel
def gated(x, w, scale):
    return tr.gelu(x @ w.T) * scale, x.sum(-1)


@places("gfx942")
def test_kernels_join_their_regions(place):
    options = {} if place == "cuda" else {"target": place}

    def function(x, w):
        y, total = gated(x, w, 0.5, **options)
        own = tr.matmul(x, w.T, schedule=tr.Schedule(batch_invariant=True), **options)
        return y.tanh() + total[:, None], own

    compiled = check(function, place, normal(place, 5, 16), normal(place, 8, 16))
    assert compiled.launches == [1]
    assert [left.name for left in compiled.reports[0].not_inlined] == ["gemm"]


@pytest.mark.sampled(share=0)
@places("gfx942")
def test_a_kernel_with_a_gradient_is_called_as_it_is(place):
    def function(x, w):
        return gated(x * 2, w, 0.5, **{} if place == "cuda" else {"target": place})[0].tanh()

    compiled = check(function, place, normal(place, 5, 16, grad=True), normal(place, 8, 16, grad=True))
    assert [len(report.not_inlined) for report in compiled.reports] == [1, 1]


@pytest.mark.sampled(share=1 / 2)
@pytest.mark.parametrize("format", ["mxfp4", "int4"])
@places("gfx950")
def test_quantised_layers_join_their_regions(format, place):
    model = nn.Sequential(nn.Linear(128, 128), nn.GELU(), nn.Linear(128, 32)).to(device_of(place), torch.bfloat16)
    convert(model, format, target=None if place == "cuda" else place)
    with torch.no_grad():
        compiled = check(model, place, normal(place, 2, 3, 128, dtype=torch.bfloat16), tolerance=0.02)
    assert [use.operators for use in compiled.reports[0].kernels] == [("gemm",), ("gemm",)]


def test_a_kernel_that_does_not_fit_is_gone_round(monkeypatch):
    class Refusing(generation.ExampleCall):
        def __init__(self, translation, *others):
            super().__init__(translation, *others)
            self.has_silu = any(node.target is torch.ops.aten.silu.default for node in translation.region.body)

        def compiled(self, target):
            if self.has_silu:
                raise Unfit("too large\nand more")
            return super().compiled(target)

    monkeypatch.setattr(compiler, "ExampleCall", Refusing)
    arguments = normal("cpu", 5, 16), *block_weights("cpu")
    assert check(block, "sm_90a", *arguments, in_pytorch=["aten.silu"]).in_pytorch["aten.silu"] == "too large"


def test_workers_fill_the_cache_and_progress_shows(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("TILEROLLER_CACHE", str(tmp_path))
    monkeypatch.setattr(generation, "_LEAST_KERNELS", 1)
    monkeypatch.setattr(generation, "_LEAST_CORES", 1)
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    building._code.cache_clear()
    monkeypatch.setattr(building, "generate", None)  # in this process
    check(block, "gfx942", normal("cpu", 5, 16), *block_weights("cpu"))
    assert "compiling the inference graph" in capsys.readouterr().err


def test_meta_tensors_give_the_report_and_run_nothing():
    compiled = Compiled(block, "sm_90a")
    with torch.device("meta"):
        y = compiled(torch.empty(5, 16), torch.empty(16), torch.empty(24, 16), torch.empty(16, 24))
    assert y.is_meta and y.shape == (5, 16) and compiled.launches == [2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "name a target"),
        ({"options": {"target": "gfx9000"}}, "gfx9000"),
        ({"options": {"target": "gfx942", "triton.cudagraphs": True}}, "no option 'triton.cudagraphs'"),
        ({"options": {"target": "gfx942", "report": True}}, "give a function"),
        ({"mode": "max-autotune"}, "Inductor's"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(BackendCompilerFailed, match=message) as raised:
        torch.compile(lambda x: x + 1, backend="tileroller", **settings)(torch.ones(3))
    assert isinstance(raised.value.inner_exception, tr.Error)


@pytest.mark.parametrize("place", [pytest.param("cuda", marks=GPU_MARKS)])
def test_a_captured_step_replays_with_other_inputs(place):
    arguments = [normal(place, 64, 16, grad=True), *block_weights(place, grad=True)]
    compiled, gradient = Compiled(block, place), normal(place, 64, 16)

    def step(function, arguments):
        y = function(*arguments)
        return y.detach(), *torch.autograd.grad(y, arguments, gradient)

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda.synchronize()
        step(compiled, arguments)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        found = step(compiled, arguments)
    arguments[0].data.normal_()
    graph.replay()
    torch.testing.assert_close(found, step(block, copied(arguments)), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("place", [pytest.param("cuda", marks=GPU_MARKS)])
def test_cpu_tensors_beside_a_gpus(place):
    def function(x, number, table):
        return x * number, x + (table * 2).to(x.device), x * torch.tensor(2.0), x + torch.tensor([1.0] * 5).cuda()

    arguments = normal(place, 5), torch.tensor(1.5), torch.ones(5)
    compiled = Compiled(function, place)
    torch.testing.assert_close(compiled(*arguments), function(*arguments))
    assert compiled.in_pytorch["aten.mul"] == "a tensor is on another device"


@places("sm_90a")
@pytest.mark.parametrize("is_flattened", [False, True])
def test_unaligned_rows_between_kernels_get_room(place, is_flattened):
    def function(x, w):
        rows = x.softmax(-1)
        product = rows.view(-1, 1027) @ w
        return (product, rows.view(-1).sum()) if is_flattened else product

    x, w = normal(place, 2, 72, 1027, dtype=torch.bfloat16), normal(place, 1027, 16, dtype=torch.bfloat16)
    check(function, place, x, w, tolerance=0.02, compiled=(compiled := Compiled(function, place)))
    assert sum(use.compiled.report.aligning_copies for use in compiled.reports[0].kernels) == is_flattened


def kept_bytes(function, *arguments):
    """For the backward pass."""
    kept = {}
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.setdefault(x.data_ptr(), x), lambda x: x):
        function(*arguments)
    return sum(x.nbytes for x in kept.values())


@places("gfx942")
def test_attention_that_is_spelled_out_keeps_no_wide_copy_of_its_weights(place):
    def attend(q, k, v):
        return ((q @ k.mT / 8).tanh() * 8).softmax(-1, dtype=torch.float32).to(v.dtype) @ v

    arguments = [normal(place, 2, 96, 8, dtype=torch.bfloat16, grad=True) for _ in "qkv"]
    check(attend, place, *arguments, tolerance=0.05, compiled=(compiled := Compiled(attend, place)))
    assert kept_bytes(compiled, *arguments) < 5 * 2 * 96 * 96
    launches = [x for report in compiled.reports for use in report.kernels for x in use.compiled.launches]
    assert sum(len(x._built.choice.problem.nest.all(Product)) for x in launches) <= 6


@places("gfx942")
def test_a_division_before_a_step_is_exact(place):
    x = torch.arange(0, 410, 41.0, device=device_of(place))
    assert Compiled(lambda x: (x / 41).floor(), place)(x).tolist() == list(range(10))


@places("gfx942")
def test_parts_of_an_input_are_found_wherever_it_starts(place):
    def function(x):
        return x.chunk(2, -1)[1] * 2, x.split([1, 0, 3])[2].exp(), x.unsafe_split(3, 1)[2] + 1

    whole, compiled = normal(place, 3, 4, 8), Compiled(function, place, dynamic=False)
    for x in (whole[1], whole[2], whole[0].clone()):
        torch.testing.assert_close(compiled(x), function(x))


@places("gfx942")
def test_the_halves_of_a_product_are_gated_in_its_epilogue(place):
    def function(x, w):
        gate, up = (x @ w.T).chunk(2, -1)
        return functional.silu(gate) * up

    assert check(function, place, normal(place, 9, 16), normal(place, 48, 16)).launches == [1]


@places("gfx950")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("is_inverted", [False, True])
def test_a_sorts_order_is_written_through_without_looking_for_repeats(place, dynamic, is_inverted):
    def function(x, weights, groups):
        order = groups.flatten().sort(stable=True).indices
        rows = x[order // 3].sin() * weights.flatten()[order, None] * torch.arange(len(order), device=x.device)[:, None]
        if is_inverted:
            inverse = torch.empty_like(order)
            inverse[order] = torch.arange(len(order), device=x.device)
            return rows[inverse]
        return torch.empty_like(rows).index_copy_(0, order, rows)

    arguments = normal(place, 14, 8, grad=True), normal(place, 14, 3, grad=True), integers(place, 0, 4, 14, 3)
    compiled = Compiled(function, place, dynamic=dynamic)
    check(function, place, *arguments, in_pytorch=["aten.sort"], compiled=compiled)
    operators = [name for report in compiled.reports for use in report.kernels for name in use.operators]
    assert operators.count("tileroller.inverse_permutation") == 1 and (dynamic or "aten.index_put" not in operators)


@places("gfx942")
def test_writes_that_only_resemble_a_permutation(place):
    def function(x, keys, into):
        values, order = keys.sort(stable=True)
        into[order] = into * 2
        longer, rows = torch.cat([x, x]), keys.view(2, 3).argsort(stable=True).flatten()
        return (
            longer.index_put([order], x),
            x.index_put([values], x, accumulate=True),
            x.index_put([order // 2], x, accumulate=True),
            x.index_put([order], x[:1]),
            x[:3, :0].index_put([order // 2], x[:, :0], accumulate=True),
            x.index_put([torch.full((3,), 2, device=x.device)], x[0].detach()),
            x.index_put([rows], x, accumulate=True),
            x.index_put([order], x.cos(), accumulate=True),
        )

    arguments = normal(place, 6, 8, grad=True), integers(place, 0, 4, 6), normal(place, 6, 4)
    check(function, place, *arguments, in_pytorch=["aten.sort", "aten.index_put", "aten.index"])  # the empty ones


@pytest.fixture
def in_place(monkeypatch):
    """The shapes of the results that were stored in the memory of a value that their kernel read."""
    found, launch = [], steps.KernelStep._launch

    def watched(step, results, values, symbols):
        launch(step, results, values, symbols)
        read = {values[x].untyped_storage().data_ptr() for x in step.reads if isinstance(values[x], torch.Tensor)}
        found.extend(tuple(x.shape) for x in results if x.untyped_storage().data_ptr() in read)

    monkeypatch.setattr(steps.KernelStep, "_launch", watched)
    return found


@places("gfx942")
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_gradient_of_the_logits_takes_their_memory(place, dynamic, in_place):
    def loss(x, w, targets):
        return functional.cross_entropy(x @ w.T, targets)

    arguments = normal(place, 6, 8, grad=True), normal(place, 50, 8, grad=True), integers(place, 0, 50, 6)
    check(loss, place, *arguments, compiled=Compiled(loss, place, dynamic=dynamic))
    assert (6, 50) in in_place


@places("gfx942")
def test_a_graph_that_is_retained_keeps_what_it_saved(place):
    x, w = normal(place, 6, 8), normal(place, 8, 8, grad=True)
    total = Compiled(lambda w: (x @ w).sin().sum(0).cos().sum(), place, dynamic=False)(w)
    first, second = (torch.autograd.grad(total, w, retain_graph=True) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@places("gfx942")
def test_memory_that_is_still_needed_is_not_taken(place, in_place):
    def function(x, w):
        a, b, c, d, e = ((x + number).sort().values @ w for number in range(5))
        turned, kept = a.T.softmax(-1) + x, b.softmax(-1)
        seen = d.as_strided((4,), (2,))  # a view that no rule knows
        return turned, kept, b[1:], (c @ w).softmax(0) @ c, d.softmax(-1).sort().values[0, :4] + seen, e.softmax(-1)

    check(function, place, normal(place, 8, 8), normal(place, 8, 8) / 4, in_pytorch=["aten.sort"])
    assert in_place


def test_sums_of_rows_have_kernels_of_their_own():
    def function(x, w, parts):
        joined = torch.cat([x.sin(), x.cos()], 1)
        return joined, joined.sum(0), x @ w + parts.sum(1)

    compiled = Compiled(function, "sm_90a")
    compiled(*(torch.empty(shape, device="meta") for shape in ((256, 64), (64, 64), (256, 8, 64))))
    assert sorted(use.operators for use in compiled.reports[0].kernels) == [
        ("aten.cat",),
        ("aten.mm",),
        *[("aten.sum",)] * 2,
    ]


@places("gfx942")
def test_two_saved_tensors_may_have_one_memory(place):
    def function(x, w, u):
        whole, diagonal = x @ w, (x @ w).diagonal()
        return (diagonal.sin() @ u).sum() + (whole.sin() @ u).sum()

    check(function, place, *(normal(place, 8, 8, grad=True) for _ in range(3)), in_pytorch=["aten.diagonal_backward"])


@places("gfx942")
def test_what_a_hook_holds_is_not_overwritten(place):
    held = []

    def pack(x):
        held.append((x, x.detach().clone()))
        return x

    w = normal(place, 8, 8, grad=True)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x):
        result = Compiled(lambda x: (x @ w).sin() @ w, place)(normal(place, 8, 8))
    result.sum().backward()
    assert len(held) > 2 and all(x.equal(before) for x, before in held)


@places("gfx942")
def test_a_graph_is_retained_after_its_backward_pass_was_compiled(place):
    x, w = normal(place, 8, 8, grad=True), normal(place, 8, 8)
    compiled = Compiled(lambda x: (x @ w).sin() @ w, place)
    expected = torch.autograd.grad(compiled(x).sum(), x)
    with torch._functorch.config.patch(donated_buffer=False):
        total = compiled(x).sum()
        for _ in range(2):
            torch.testing.assert_close(torch.autograd.grad(total, x, retain_graph=True), expected, rtol=0, atol=0)
