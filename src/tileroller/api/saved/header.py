"""`kernel.h`: a C function that does what the launcher does, short of calling the driver."""

import re
from collections.abc import Iterator, Sequence
from hashlib import sha256

from tileroller.api.calls import schedule_values
from tileroller.api.saved.c_expressions import HELPERS, CExpressions, c_type
from tileroller.api.saved.c_names import c_spelling, distinct_c_spellings
from tileroller.api.saved.c_overlap import OVERLAP_HELPERS, overlap_checks
from tileroller.api.saved.contents import Contents, Step, launches
from tileroller.api.saved.interface import CONTIGUOUS, Array, Interface, Range
from tileroller.api.saved.wording import needs, spelled
from tileroller.codegen import Code
from tileroller.codegen.lane.statements import TensorMap
from tileroller.errors import Error
from tileroller.expr import FALSE, Expr, equal
from tileroller.program.indexing import block_length, stored_shape

_COMMON = f"""\
#ifndef TILEROLLER_LAUNCH_1
#define TILEROLLER_LAUNCH_1
#include <math.h>
#include <stdint.h>
#include <string.h>

/* The caller encodes this into the 128 bytes at `offset` of the arguments. The contiguous dimension is first. */
struct tileroller_tensor_map {{
  uint32_t offset, element_bytes, rank, swizzle_bytes, box[5];
  uint32_t to_tf32; /* if it is not 0, the element type is TFLOAT32 */
  uint64_t address, sizes[5], strides[4];
}};

/* The grid and a workgroup have one dimension. `arguments` is the kernel's one parameter. */
struct tileroller_launch {{
  unsigned char arguments[4096];
  const char *binary, *symbol;
  uint32_t argument_bytes, grid, threads, lds_bytes, map_count;
  struct tileroller_tensor_map maps[32];
}};

{HELPERS}#endif
"""
_MOST_ARGUMENT_BYTES = 4096


def c_header(contents: Contents, name: str, binaries: list[str]) -> str:
    """`name` goes into what it declares. `binaries` names the file of each launch."""
    try:
        return _Header(contents).text(f"tileroller_{c_spelling(name)}", binaries)
    except Error as error:
        return f"#error {_quoted(f'the launch-time values of this kernel have no C form: {error}')}\n"


class _Header:
    def __init__(self, contents: Contents) -> None:
        self._contents, self._fields, self._body = contents, list[str](), list[str]()
        self._variables: dict[str, str] = {}  # C for each value of the call
        self._value = CExpressions(self._body, self._variables)
        interface = contents.interface
        self._members = _members(interface)
        for size in interface.sizes:
            self._field(size.name, "int64_t", size.allowed)
        for parameter in interface.parameters:
            if parameter.number:
                self._field(parameter.value_name, c_type(parameter.number), remark=_quoted(parameter.name))
            for array, role in zip(parameter.arrays, parameter.roles, strict=True):
                self._array(array, f"the {role} of " * bool(role) + _quoted(parameter.name))
        for array in interface.results:
            self._array(array, "a result")
        self._field("compute_units", "int64_t", Range(1, 2**16), "of the GPU")
        self._fields.append("uint64_t workspace; /* 256-byte aligned; zeroed once; for one stream at a time */")

    def _member(self, name: str) -> str:
        return self._members.get(name, name)

    def _field(
        self, name: str, kind: str, allowed: Range | None = None, remark: str = "", is_unused: Expr = FALSE
    ) -> None:
        """Where a value `is_unused`, 0 stands in for one that is not allowed."""
        member = self._member(name)
        value = self._variables[name] = f"v->{member}"
        remarks = ", ".join(filter(None, (remark, str(allowed or ""))))
        self._fields.append(f"{kind} {member};" + f" /* {remarks} */" * bool(remarks))
        if allowed is None:
            return
        wrong = f"{value} < {allowed.min} || {value} > {allowed.max} || {value} % {allowed.multiple}"
        if is_unused is FALSE:
            self._body.append(f'if ({wrong}) return "{member} must be {allowed}";')
        else:
            self._body.append(f'if (!{self._value(is_unused)} && ({wrong})) return "{member} must be {allowed}";')
            self._variables[name] = f"({wrong} ? 0 : {value})"

    def _array(self, array: Array, role: str) -> None:
        member, shape = self._members[array.name], ", ".join(spelled(x, self._member) for x in array.shape)
        inner = "".join(f", contiguous in dimension {i}" for i, x in enumerate(array.strides) if x == CONTIGUOUS)
        rows, columns = (block_length(array.indexing, d) for d in (-2, -1))
        shared = f", one for each {rows} x {columns}" * (rows * columns > 1)
        self._field(array.name, "int64_t", remark=f"address of {role}: {array.dtype}[{shape}]{shared}{inner}")
        self._body.append(f'if (v->{member} % {array.alignment}) return "align {member} to {array.alignment} bytes";')
        stored = stored_shape(array.indexing, array.shape)
        for d, allowed in _variable_strides(array):
            self._field(array.stride_name(d), "int64_t", allowed, "in bytes", equal(stored[d], 1))

    def _check_call(self) -> None:
        interface, body, value = self._contents.interface, self._body, self._value
        for size in interface.sizes:
            if size.equals is not None and size.equals.op != "const":
                message = _quoted(f"{self._member(size.name)} must equal {spelled(size.equals, self._member)}")
                body.append(f"if ({self._variables[size.name]} != {value(size.equals)}) return {message};")
        for condition in interface.conditions:
            tests = [condition.test] if condition.unless is FALSE else [condition.unless, condition.test]
            is_wrong = " && ".join(f"!{value(test)}" for test in tests)
            body.append(f"if ({is_wrong}) return {_quoted(f'the kernel {needs(condition, self._member)}')};")
        for line in overlap_checks(interface, self._contents.loaded, self._members, value):
            body.append(line)  # one by one, since `value` adds the statements that each needs

    def _step_variables(self, step: Step) -> dict[str, str]:
        """C for the values that its code takes, but for addresses in the workspace."""
        given = schedule_values(step.schedule, lambda: f"(v->compute_units * {step.code.occupancy()})")
        own = {name: x if isinstance(x, str) else f"INT64_C({x})" for name, x in given.items()}
        return self._variables | own | {name: self._value(x) for name, x in step.values.items()}

    def _share_workspace(self, variables: Sequence[dict[str, str]], values: Sequence[CExpressions]) -> None:
        """What is kept from launch to launch comes first, where it stays whatever the sizes."""
        body, steps = self._body, self._contents.steps
        scratch = [(number, tensor) for number, step in enumerate(steps) for tensor in step.code.launch.scratch]
        parts = [
            (tensor.name, [variables[number]], values[number](tensor.scratch_bytes))
            for number, tensor in sorted(scratch, key=lambda item: not item[1].is_kept)
            if tensor.scratch_bytes is not None
        ]
        parts += [(name, list(variables), self._value(size)) for name, size in self._contents.temporaries.items()]
        body.append("*workspace_bytes = 0;")
        for number, (name, users, size) in enumerate(parts):
            body.append(f"const int64_t scratch{number} = (int64_t)(v->workspace + *workspace_bytes);")
            body.append(f"*workspace_bytes += ({size} + 255) / 256 * 256;")
            for own in users:
                own[name] = f"scratch{number}"

    def _fill_launches(self, prefix: str, binaries: list[str]) -> None:
        body, steps, places = self._body, self._contents.steps, enumerate(binaries)
        variables = list(map(self._step_variables, steps))
        values = [CExpressions(body, own, f"s{number}_") for number, own in enumerate(variables)]
        self._share_workspace(variables, values)
        body.append(f"memset(launches, 0, {prefix}_launches * sizeof *launches);")
        for number, (step, own, value) in enumerate(zip(steps, variables, values, strict=True)):
            own |= {name: f"({own[array]} + {self._value(offset)})" for name, (array, offset) in step.views.items()}
            is_in_place = " && ".join(f"{own[source]} == {own[dest]}" for source, dest in step.copied) or "0"
            body.append(f"const int skips{number} = {self._value(step.is_skipped)} || ({is_in_place});")
            for part in launches(step.code):
                for condition, message in part.launch.checks:
                    body.append(f"if (!skips{number} && !{value(condition)}) return {_quoted(message)};")
                place, binary = next(places)
                _fill(f"launches[{place}]", part, binary, f"skips{number}", value, body)

    def text(self, prefix: str, binaries: list[str]) -> str:
        self._check_call()
        self._fill_launches(prefix, binaries)
        declarations = "\n".join(
            [
                f"enum {{ {prefix}_launches = {len(binaries)} }};\n",
                f"struct {prefix}_values {{",
                *(f"  {line}" for line in self._fields),
                "};\n",
                "/* The launches go on one stream, in order; leave out grids of 0. Returns NULL, or what is wrong. */",
                f"static inline const char *{prefix}_prepare(const struct {prefix}_values *v,",
                "    struct tileroller_launch *launches, uint64_t *workspace_bytes) {",
                *(f"  {line}" for line in [*self._body, "return NULL;"]),
                "}",
            ]
        )
        heading = f"/* How to launch {prefix} on {self._contents.code.target}. Written by tileroller. */"
        return "\n".join([heading, _COMMON, OVERLAP_HELPERS, _guarded(prefix, declarations)])


def _guarded(prefix: str, declarations: str) -> str:
    """A plain include guard would silently drop another kernel of the same name."""
    guard, digest = f"{prefix}_included", f"0x{sha256(declarations.encode()).hexdigest()[:15]}"
    return (
        f"#ifndef {guard}\n#define {guard} {digest}\n{declarations}\n#elif {guard} + 0 != {digest}\n"
        f'#error "another kernel is called {prefix}; give each its own name, or its own C file"\n#endif\n'
    )


def _fill(place: str, code: Code, binary: str, is_skipped: str, value: CExpressions, body: list[str]) -> None:
    launch = code.launch
    maps = [(x.slot.offset, x.value) for x in launch.arguments if isinstance(x.value, TensorMap)]
    if launch.argument_bytes > _MOST_ARGUMENT_BYTES:
        raise Error(f"its arguments take more than {_MOST_ARGUMENT_BYTES} bytes")
    members = {
        "binary": _quoted(binary),
        "symbol": _quoted(launch.symbol),
        "argument_bytes": launch.argument_bytes,
        "grid": f"{is_skipped} ? 0 : (uint32_t){value(launch.grid)}",
        "threads": launch.threads,
        "lds_bytes": launch.lds_bytes,
        "map_count": len(maps),
    }
    for number, (offset, tensor) in enumerate(maps):
        own = {"offset": offset, "element_bytes": tensor.element_bytes, "rank": len(tensor.box)}
        own |= {"swizzle_bytes": tensor.swizzle} | {f"box[{i}]": extent for i, extent in enumerate(tensor.box)}
        if tensor.to_tf32:  # only then, since an older header may have declared the struct, with padding in its place
            own["to_tf32"] = 1
        computed = {"address": value(tensor.address)}
        for name, values, least in (("sizes", tensor.sizes, 1), ("strides", tensor.strides, 16)):  # even if empty
            computed |= {f"{name}[{i}]": f"{x} > {least} ? {x} : {least}" for i, x in enumerate(map(value, values))}
        if tensor.rows is not None:
            computed["box[1]"] = f"{value(tensor.rows)} > 1 ? (uint32_t){value(tensor.rows)} : 1"
        members |= {f"maps[{number}].{name}": x for name, x in {**own, **computed}.items()}
    body += [f"{place}.{name} = {x};" for name, x in members.items()]
    for argument in launch.arguments:
        if isinstance(x := argument.value, Expr):
            (offset, size), name = argument.slot, value(x)
            copy = f"memcpy({place}.arguments + {offset}, &x, {min(size, x.dtype.bits // 8)});"
            body.append(f"{{ const {c_type(x.dtype)} x = {name}; {copy} }}")


def _members(interface: Interface) -> dict[str, str]:
    """The struct's member for each address, stride and number, and for each size that is named after an array."""
    wanted: dict[str, str] = {}
    arrays = [(result, result.name) for result in interface.results]
    for parameter in interface.parameters:
        if parameter.number:
            wanted[parameter.value_name] = f"arg_{parameter.name}"
        names = (f"arg_{parameter.name}" + f".{role}" * bool(role) for role in parameter.roles)
        arrays += zip(parameter.arrays, names, strict=True)
    for array, name in arrays:
        sizes = {f"{array.name}.size{d}": f"{name}.size{d}" for d in range(len(array.shape))}
        wanted |= {size.name: sizes[size.name] for size in interface.sizes if size.name in sizes}
        wanted |= {array.name: name} | {array.stride_name(d): f"{name}.stride{d}" for d, _ in _variable_strides(array)}
    return dict(zip(wanted, distinct_c_spellings(list(wanted.values())), strict=True))


def _variable_strides(array: Array) -> Iterator[tuple[int, Range]]:
    """Each with its dimension."""
    return ((d, x) for d, x in enumerate(array.strides) if isinstance(x, Range) and x.max)


def _quoted(text: str) -> str:
    """It is safe in a comment too."""
    return '"' + re.sub(r"[^\w ,.;:=()^<>!%+*/-]|(?<=\*)/|(?<=/)\*", "_", text, flags=re.ASCII) + '"'
