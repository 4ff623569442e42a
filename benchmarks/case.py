"""One comparison."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch

from tileroller.autotune.bench import sets_to_rotate

_MOST_DISTANCE = 0.01  # between our result and the peer's, over the norm; each rounding to bf16 adds about 0.002


class WrongResult(Exception):
    pass


class Traffic(NamedTuple):
    """Bytes read plus bytes written."""

    least: int  # that the formula needs
    copy: int  # by a copy of the first input


@dataclass
class Case:
    name: str
    inputs: Callable  # makes one set of arguments
    ours: Callable
    peer: Callable
    peer_name: str
    reference: Callable  # the result in higher precision
    bytes_read: int | None = None  # by the side that reads less, if not all the inputs
    noise: float = 1e-3  # that the order and precision of the sum may add, beside a typical element
    has_noise_by_row: bool = False  # a typical element of its own row, where rows differ widely in size
    shares_peers_noise: bool = False  # an element may be off by twice the peer's worst error in that row of any matrix
    has_triton: bool = False
    checks_peer: bool = False  # our result is compared with the peer's too
    error_over_peer: float | None = None  # the most that our distance from the reference may be, over the peer's
    traffic: Traffic | None = None  # of a case that memory bounds, which is timed beside a copy
    prints_memory: bool = False

    def input_sets(self):
        first = self.inputs()
        size = self.bytes_read or sum(x.nbytes for x in first if isinstance(x, torch.Tensor))
        count = sets_to_rotate(size, torch.cuda.get_device_properties().L2_cache_size)
        return [first, *(self.inputs() for _ in range(count - 1))]

    def sides(self, triton):
        sides = {"ours": self.ours, "peer": self.peer}
        if triton and self.has_triton:
            sides["triton"] = triton
        if self.traffic:
            sides["copy"] = lambda first, *others: first.clone()
        return sides

    def checked_candidates(self, triton=None):
        """For each side, a call on each set of inputs. Each side has run, since no graph can capture compiling."""
        sets, sides = self.input_sets(), self.sides(triton)
        results = {side: _as_tuple(function(*sets[0])) for side, function in sides.items()}
        references = _as_tuple(self.reference(*sets[0]))
        for side in results.keys() & {"ours", "triton"}:
            for result, peer, reference in zip(results[side], results["peer"], references, strict=True):
                slack = 2 * worst_by_row(peer, reference) if self.shares_peers_noise else 0
                check(side, result, reference, self.noise, by_row=self.has_noise_by_row, slack=slack)
        if self.checks_peer:
            for ours, peer in zip(results["ours"], results["peer"], strict=True):
                check_against_peer(ours, peer)
        if self.error_over_peer:
            for ours, peer, reference in zip(results["ours"], results["peer"], references, strict=True):
                check_error(ours, peer, reference, self.error_over_peer)
        if self.prints_memory:
            peaks = (f"{side} {peak_bytes(partial(call, *sets[0])) / 1e6:.0f} MB" for side, call in sides.items())
            returned = sum(x.nbytes for x in results["ours"]) / 1e6
            print(f"  peak memory: {'; '.join(peaks)}; of each, {returned:.0f} MB are its results")
        return {side: [partial(function, *inputs) for inputs in sets] for side, function in sides.items()}


def peak_bytes(function):
    """Of a call, over what was there before."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    function()
    return torch.cuda.max_memory_allocated() - before


def compiled_case(name, inputs, ours, formula, **options):
    """Against `torch.compile` of `formula`, which in f32 is the reference too."""

    def reference(*arguments):
        return formula(*(x.float() if x.is_floating_point() else x for x in arguments))

    # With fullgraph, running out of recompilations is an error, and not a silent return to eager mode.
    peer = torch.compile(formula, dynamic=False, fullgraph=True)
    return Case(name, inputs, ours, peer, "torch.compile", reference, checks_peer=True, **options)


def worst_by_row(result, reference):
    errors = (result.to(reference.dtype) - reference).abs()
    return errors.flatten(0, -3).amax((0, 2))[:, None]


def check(side, result, reference, noise, *, by_row=False, slack=0):
    """Every element: within one step of its own type, and the noise."""
    if result.shape != reference.shape:
        raise WrongResult(f"{side}: the shape is {tuple(result.shape)}, and should be {tuple(reference.shape)}")
    typical = reference.abs().mean()
    if by_row:  # a row of zeros may come of terms that cancel
        typical = reference.abs().mean(-1, keepdim=True).clamp(min=typical / 1000)
    bound = torch.finfo(result.dtype).eps * reference.abs() + noise * typical + slack
    wrong = ~((result.to(reference.dtype) - reference).abs() <= bound)
    if wrong.any():
        first = tuple(int(i) for i in torch.unravel_index(wrong.flatten().byte().argmax(), wrong.shape))
        raise WrongResult(
            f"{side}: {int(wrong.sum())} of {wrong.numel()} elements are wrong; "
            f"{first} is {float(result[first]):.6g}, and should be {float(reference[first]):.6g}"
        )


def check_against_peer(ours, peer):
    """By the norm, since the peer rounds what it passes between its kernels."""
    if (ours.dtype, ours.shape) != (peer.dtype, peer.shape):
        raise WrongResult(f"ours is {ours.dtype} {tuple(ours.shape)}, and the peer's {peer.dtype} {tuple(peer.shape)}")
    distance = float((ours.float() - peer.float()).norm() / peer.float().norm())
    if not distance <= _MOST_DISTANCE:
        raise WrongResult(f"ours differs from the peer's by {distance:.3g} of its norm")


def check_error(ours, peer, reference, most):
    own, peers = (float((x.to(reference.dtype) - reference).norm() / reference.norm()) for x in (ours, peer))
    if not own <= most * peers:
        raise WrongResult(f"our error is {own:.3g} of the reference's norm, and the peer's only {peers:.3g}")


def _as_tuple(results):
    return results if isinstance(results, tuple) else (results,)
