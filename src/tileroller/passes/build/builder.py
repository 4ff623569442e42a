"""The operations of the first graph. Each node of the nest is made when it is first needed, in the outermost loop that
will do."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import reduce
from operator import and_

from tileroller.expr import FALSE, TRUE, Expr, Stage, bitcast, convert, rewrite, select, subexpressions, substitute
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import MacroTile, Space, referenced
from tileroller.graph.hypergraph import Tag
from tileroller.numerics.types import DType, i32, u8, u32, working_type
from tileroller.passes.build.chains import Chain
from tileroller.passes.build.folds import Folds
from tileroller.passes.build.frames import Frame, Frames
from tileroller.passes.build.views import Views
from tileroller.plan.masks import common_guards, masks_of, restated, terms_along
from tileroller.plan.nest import (
    AlongAxis,
    Draw,
    Fold,
    Load,
    Node,
    Operand,
    Output,
    Product,
    RunningSum,
    Shifted,
    along,
    axes_of,
    is_batch,
    is_depth,
    is_zero_past_the_end,
    nodes_of,
)
from tileroller.plan.problem import Problem
from tileroller.program.stages import combined, identity


class Builder:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._nest, self._frames = problem, problem.nest, Frames(problem)
        self.graph, self._coordinates = self._frames.graph, self._frames.coordinates
        self._views, self._folds = Views(self._frames, self.value), Folds(self._frames, self.value)
        self._homes: dict[str, Frame] = {}  # of the folds along each axis
        self._depth_homes: dict[Fold, Frame] = {}
        self._rescaled: set[Expr] = set()  # products that are their sums times a factor for each row
        self._rewritten: dict[Frame, dict[Expr, Expr]] = {}
        nest, main = self._nest, self._frames.main

        self._check(check for check in nest.checks if check[0].stage <= Stage.LAUNCH)
        for fold in nest.all(Fold):  # while a copy engine fetches the first operands
            if (
                not fold.block
                and not is_depth(fold.axis)
                and not any(isinstance(node, Product) for node in nodes_of(fold.formulas))
            ):
                self._element(fold, main if self._is_used_by_results(fold) else self._home(fold))
        rows = [output for output in nest.outputs if nest.loops_along_n and "n" not in output.axes]
        with self._frames.loop("n", main) if nest.loops_along_n else nullcontext():
            self._prepare()
            self._store([output for output in nest.outputs if output not in rows], "n")
        self._store(rows)

    def _is_used_by_results(self, fold: Fold) -> bool:
        return any(fold.element in output.value.variables for output in self._nest.outputs)

    def _prepare(self) -> None:
        """What is the same for a whole tile comes early, so that the rest can be done a block at a time."""
        nest, main = self._nest, self._frames.main
        needed = nodes_of((x for output in nest.outputs for x in output.formulas), into=Load | Draw)
        loops: Sequence[Node] = nest.folds_of_tiles or [x for x in nest.products if x.b.axis == "n"]
        for node in loops:
            self._element(node, main)
        for load in nest.loads:
            if all(map(is_batch, load.axes)) and load.axes.isdisjoint(x.axis for x in nest.folds_of_tiles):
                self._element(load, main)
        self._check(check for check in nest.checks if check[0].stage > Stage.LAUNCH)
        self._draw()
        for node in sorted(needed, key=lambda node: isinstance(node, Load)):
            self._element(node, main)

    def _check(self, checks: Iterable[tuple[Expr, str]]) -> None:
        for condition, message in checks:
            self._frames.emit((), ops.Assert(self.value(condition, self._frames.main), message))

    def _store(self, outputs: list[Output], *scope: str) -> None:
        frames, main = self._frames, self._frames.main
        values = [self.value(output.value, main) for output in outputs]
        homes = [frames.frame(self._nest.axes) if self._nest.repacks(output) else main for output in outputs]
        guards = [self.value(x.guard, frame) & self._in_group(frame) for x, frame in zip(outputs, homes, strict=True)]
        views = [self._views.to_store(output, frame) for output, frame in zip(outputs, homes, strict=True)]
        for output, frame, value, guard, view in zip(outputs, homes, values, guards, views, strict=True):
            if frame is not main:
                codes = self.assigned("codes", bitcast(value, u8), main, self._nest.axes, scope)
                value = bitcast(self.moved(codes, frame, self._nest.axes), value.dtype)
            with frames.making(output):
                tile = self.assigned(output.access.tensor, value, frame, self._nest.axes, scope)
            frames.emit(scope, ops.StoreTile(guard), source=tile, dest=view)

    def _in_group(self, frame: Frame) -> Expr:
        if not (groups := self._nest.groups):
            return TRUE
        frames, c = self._frames, self._coordinates
        if not self.graph.mapper.all(frames.kernel, "group"):
            ends = [frames.tile(name, i32, frames.main, [groups.axis]) for name in ("first row", "end of rows")]
            for step, tile in enumerate(ends):
                view = self._views.to_table(groups.table, frames.place(frames.main, groups.axis) + step)
                frames.emit((), ops.LoadTile(), source=view, dest=tile)
            self.graph.connect(frames.kernel, group=ends)
        first, end = map(c.value, self.graph.mapper.all(frames.kernel, "group"))
        row = convert(frames.place(frame, "m"), i32)
        return (first <= row) & (row < end)

    # Values

    def value(self, formula: Expr, frame: Frame) -> Expr:
        """In terms of the graph's tiles and dimensions."""
        known = self._rewritten.setdefault(frame, {})
        for x in subexpressions([formula]):
            if x.op == "asserted" and x not in known:
                value, condition = (rewrite(part, lambda y: self._leaf(y, frame), known) for part in x.args)
                axes, known[x] = axes_of(x.args[1]), value
                holds = self.assigned("holds", condition | ~self._frames.is_inside(frame, axes), frame, axes)
                self._frames.emit(axes, ops.Assert(self._coordinates.value(holds), x.value))
        return rewrite(formula, lambda y: self._leaf(y, frame), known)

    def _leaf(self, x: Expr, frame: Frame) -> Expr:
        if x.op == "mul" and x.args[0] in self._rescaled and not self._varies_along_n(x.args[1]):
            sums, factor = x.args[0].args  # a row's factors are multiplied once, and not for each of its elements
            return sums * (factor * x.args[1])
        if x.op != "var":
            return x
        if isinstance(x.value, AlongAxis):
            return self._frames.place(frame, x.value.axis)
        return self._element(x.value, frame) if isinstance(x.value, Node) else self._problem.classified(x)

    def _varies_along_n(self, value: Expr) -> bool:
        c = self._coordinates
        return any("n" in (c.along(x) if isinstance(c[x], MacroTile) else [c.axis(x)]) for x in referenced(value))

    def assigned(
        self, name: str, value: Expr, frame: Frame, axes: Iterable[str], scope: Iterable[str] | None = None
    ) -> Tag:
        tile = self._frames.tile(name, value.dtype, frame, axes)
        self._frames.emit(axes if scope is None else scope, ops.Assign(value), dest=tile)
        return tile

    def _element(self, node: Node, frame: Frame) -> Expr:
        if node in frame.known:
            return frame.known[node]
        with self._frames.making(node):
            match node:
                case Load():
                    frame.known[node] = self._coordinates.value(self._load(node, frame, node.axes))
                case Product() if self._nest.inner_products:
                    (chain := Chain(self._frames, self._folds, self, node.depth)).build()
                    self._rescaled |= {self._frames.main.known[x] for x in chain.outer if x.pivot}
                    self._depth_homes |= dict.fromkeys(chain.folds, chain.frame)
                case Product():
                    self._multiply([other for other in self._nest.products if other.depth == node.depth])
                case Fold():
                    frame.known[node] = self._fold(node, frame)
                case RunningSum():
                    frame.known[node] = self._folds.running_sum(node, frame)
                case Shifted():
                    frame.known[node] = self._shifted(node, frame)
        return frame.known[node]

    def _load(self, load: Load, frame: Frame, axes: Iterable[str]) -> Tag:
        with self._frames.making(load):
            tile = self._frames.tile(load.access.tensor, load.dtype, frame, axes)
        view, guard = self._views.to_load(load.access, frame, load.axes), self.value(load.guard, frame)
        self._frames.emit(axes, ops.LoadTile(guard), source=view, dest=tile)
        return tile

    def moved(
        self,
        source: Tag,
        frame: Frame,
        axes: Iterable[str],
        last: Expr | None = None,
        *,
        scope: Iterable[str] | None = None,
    ) -> Expr:
        """In another frame; and with `last`, from there along its last position."""
        c, node = self._coordinates, self._coordinates[source]
        dest = self._frames.tile(node.name, c.value(source).dtype, frame, axes)
        own = [axis for axis in c.along(source) if not is_batch(axis)]
        indices = [c.value(c.along(dest)[axis]) for axis in own[: len(own) - (last is not None)]]
        rearrange = ops.Rearrange((*indices, *([] if last is None else [last])))
        self._frames.emit(axes if scope is None else scope, rearrange, source=source, dest=dest)
        return c.value(dest)

    def _shifted(self, node: Shifted, frame: Frame) -> Expr:
        c, main = self._coordinates, self._frames.main
        value, axes = self.value(node.value, main), axes_of(node.value) | {node.axis}
        if frame is main and isinstance(node.value.value, Product):
            source: Tag = value.value
        else:
            source = self.assigned("to rearrange", convert(value, _movable(value.dtype)), main, axes)
        if frame is main:  # it stays in its block, so it is the same from the start of any tile
            index = substitute(node.index, {along(node.axis): c.value(main.positions[node.axis])})
        else:
            index = self.value(node.index, frame)
        return convert(self.moved(source, frame, node.axes, index), value.dtype)

    # Reductions

    def _home(self, fold: Fold) -> Frame:
        frames = self._frames
        if is_depth(fold.axis):
            self._element(next(x for x in self._nest.products if x.depth == fold.axis), frames.main)
            return self._depth_homes[fold]
        if fold.axis not in self._homes:
            is_own = fold.axis not in frames.main.positions
            own = frames.frame([*self._nest.axes[:-1], fold.axis], reduced=fold.axis) if is_own else frames.main
            self._homes[fold.axis] = own
        return self._homes[fold.axis]

    def _fold(self, fold: Fold, frame: Frame) -> Expr:
        home = self._home(fold)
        if frame is home and is_batch(fold.axis):
            return self._fold_of_tiles(fold)
        if frame is not home:
            value = self._element(fold, home)
            return self.moved(self.assigned("reduced", value, home, fold.axes), frame, fold.axes)
        if fold.block or fold.axis in self._nest.resident:
            return self._folds.whole(fold, home)
        if not self._folds.is_carried(fold):
            with self._frames.loop(fold.axis, home):
                self._folds.carry([other for other in self._nest.all(Fold) if other.axis == fold.axis], home)
        return self._folds.finished(fold, home)

    def _fold_of_tiles(self, fold: Fold) -> Expr:
        """Element by element, so that no lane needs another's."""
        frames, c, main = self._frames, self._coordinates, self._frames.main
        kept = frames.tile("partial result", fold.dtype, main, {*fold.axes, "m", "n"}, Space.CARRIED)
        frames.emit((), ops.Assign(identity(fold.combine, fold.dtype)), dest=kept)
        with frames.loop(fold.axis, main):
            term = self.value(fold.term, main)
            frames.emit([fold.axis], ops.Assign(combined(fold.combine, c.value(kept), term)), dest=kept)
            self._mask(masks_of(terms_along(self._nest, fold.axis)), kept, main, fold.axis)
        return c.value(kept)

    # Products

    def _multiply(self, products: list[Product]) -> None:
        """Those along one depth share a loop, and so their loads."""
        c, frames, main = self._coordinates, self._frames, self._frames.main
        depth, column = products[0].depth, products[0].b.axis
        operands = list(dict.fromkeys(side for product in products for side in (product.a, product.b)))
        homes = {side: self._operand_frame(side) for side in operands}
        folds = {fold: _reduced_side(fold, operands) for fold in self._nest.all(Fold) if fold.axis == depth}
        self._depth_homes |= {fold: homes[side] for fold, side in folds.items()}
        tiles: dict[Operand, list[Tag]] = {}
        with frames.loop(depth, homes[operands[0]], within=[column, *self._nest.batch_axes]):
            for product in products:
                for side in (product.a, product.b):
                    if side not in tiles:
                        tiles[side] = self._operand(side, homes[side], product.common)
            self._mask(common_guards(self._nest, depth), tiles[operands[0]][0], homes[operands[0]], depth)
            for fold, side in folds.items():
                with frames.making(fold):
                    self._folds.carry([fold], homes[side])
            for product in products:
                (lhs, *lhs_scale), (rhs, *rhs_scale) = tiles[product.a], tiles[product.b]
                with frames.making(product):
                    sums = frames.tile("product", product.dtype, main, product.axes, Space.ACCUMULATOR)
                frames.emit(
                    [depth], ops.Contract(), dest=sums, lhs=lhs, rhs=rhs, lhs_scale=lhs_scale, rhs_scale=rhs_scale
                )
                main.known[product] = c.value(sums)
        for product in products if self._nest.folds_of_results else ():
            # One copy for all that follows, which can then share its arithmetic.
            main.known[product] = c.value(self.assigned("sums", main.known[product], main, product.axes))

    def _mask(self, conditions: Iterable[Expr], tile: Tag, frame: Frame, looped: str) -> None:
        """Turns in which one of them fails can be left out."""
        solvable = (restated(part, self._problem, looped) for part in conditions)
        if needed := [found.maybe for found in solvable if found]:
            row, column = (self._frames.place(frame, axis).value for axis in ("m", looped))
            mask = ops.Mask(self.value(reduce(and_, needed), frame), FALSE)
            self._frames.emit([looped], mask, tile=tile, row=row, column=column)

    def _operand_frame(self, operand: Operand) -> Frame:
        """It has positions of its own, since other lanes will load it."""
        batch = [axis for axis in self._nest.batch_axes if axis in axes_of(operand.value)]
        return self._frames.frame([*batch, operand.axis, operand.depth])

    def _operand(self, operand: Operand, frame: Frame, common: DType) -> list[Tag]:
        """Its tile, and any scales along k."""
        if operand.is_as_stored:
            tiles = [self._load(load, frame, frame.positions) for load in operand.loads]
            frame.known |= {
                load: self._coordinates.value(tile) for load, tile in zip(operand.loads, tiles, strict=True)
            }
            return tiles
        value = self.value(operand.value, frame)
        value = convert(value, common) if operand.value.op == "scaled" else value
        if not is_zero_past_the_end(operand.value, operand.depth):
            is_inside = self._frames.is_inside(frame, [operand.depth])
            value = convert(select(is_inside, convert(value, working_type(value.dtype)), 0), value.dtype)
        return [self.assigned(operand.name, value, frame, frame.positions)]

    def chain_operand(self, operand: Operand, dtype: DType) -> Tag:
        frame = self._operand_frame(operand)
        if isinstance(load := operand.value.value, Load) and load.dtype is dtype and operand.depth in load.axes:
            return self._load(load, frame, frame.positions)
        value = convert(self.value(operand.value, frame), working_type(dtype))
        if not is_zero_past_the_end(operand.value, operand.depth):
            value = select(self._frames.is_inside(frame, [operand.depth]), value, 0)
        return self.assigned(operand.name, convert(value, dtype), frame, frame.positions)

    # Generators

    def _draw(self) -> None:
        """In the order of the calls. Those whose number is never used still advance the state."""
        frames, main, states = self._frames, self._frames.main, {}
        used = {(draw.generator, draw.number): draw for draw in self._nest.all(Draw)}
        calls = dict.fromkeys((generator, earlier) for generator, number in used for earlier in range(number + 1))
        for seed in dict.fromkeys(generator for generator, _ in calls):
            states[seed] = frames.tile("generator", u32, main, (), Space.CARRIED)
            frames.emit((), ops.SeedGenerator(self.value(seed.value, main), seed.per_thread), dest=states[seed])
        for draw in sorted((used.get(call, Draw(*call, False)) for call in calls), key=lambda x: x.for_each_element):
            tile = frames.tile("random", u32, main, self._nest.axes if draw.for_each_element else ())
            frames.emit((), ops.Draw(), source=states[draw.generator], dest=tile)
            main.known[draw] = self._coordinates.value(tile)


def _movable(dtype: DType) -> DType:
    return working_type(dtype) if dtype.bits < 8 else dtype


def _reduced_side(fold: Fold, operands: list[Operand]) -> Operand:
    loads = set(nodes_of(fold.terms))
    return next(side for side in operands if side.axis == "m" and loads <= set(nodes_of([side.value])))
