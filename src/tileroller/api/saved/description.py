"""A kernel's contents as JSON data, apart from the text and the binary of each launch."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec

from tileroller.api.building import COMPILING
from tileroller.api.saved import schema, version1
from tileroller.api.saved.consistency import check_consistent
from tileroller.api.saved.contents import Contents, Step, launches
from tileroller.api.saved.schema import FORMAT, VERSION, Description
from tileroller.api.saved.stored_interface import read_interface, write_interface
from tileroller.autotune.spelling import FIELDS
from tileroller.codegen import Code
from tileroller.codegen.stored import read_code, write_code
from tileroller.codegen.stored.expressions import ExpressionReader, ExpressionWriter
from tileroller.codegen.stored.schema import Json, checked
from tileroller.errors import Error
from tileroller.schedule import Schedule


class LaunchSource(NamedTuple):
    assembly: str
    binary: bytes  # may be empty for AMD code, which is then assembled when that is needed


def record(contents: Contents) -> Description:
    write = ExpressionWriter()
    return Description(
        format=FORMAT,
        version=VERSION,
        interface=write_interface(contents.interface, write),
        steps=tuple(_write_step(step, write) for step in contents.steps),
        temporaries={name: write(size) for name, size in contents.temporaries.items()},
        expressions=write.table,
        launches=tuple(map(write_code, contents.codes)),
        signed=tuple(parameter.name for parameter in contents.interface.parameters if parameter.is_signed),
        main=contents.main,
        cuts=contents.cuts,
        temporary_bytes=contents.temporary_bytes,
        formula=contents.formula,
    )


def as_json(described: Description) -> Json:
    return msgspec.to_builtins(described)


def parse(data: Json) -> Description:
    """In today's version. The format and its version are checked before anything else is looked at."""
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise Error("it does not describe a kernel")
    if data.get("version") == version1.VERSION:
        with COMPILING:
            return version1.migrated(checked(data, version1.Description))
    if data.get("version") != VERSION:
        raise Error(f"it has version {data.get('version')!r:.20} of the format, and this release reads 1 to {VERSION}")
    described = checked(data, Description)
    if sum(step.launches for step in described.steps) != len(described.launches):
        raise Error("its steps and its launches do not fit together")
    if described.main >= len(described.steps) or len({launch.target for launch in described.launches}) > 1:
        raise Error("it should have a main step, and one target")
    return described


def read(described: Description, sources: Sequence[LaunchSource]) -> Contents:
    with COMPILING:
        pairs = zip(described.launches, sources, strict=True)
        codes = iter([read_code(launch, source.assembly, source.binary) for launch, source in pairs])
        formula = ExpressionReader(described.expressions)
        contents = Contents(
            interface=read_interface(described.interface, described.signed, formula),
            steps=tuple(_read_step(step, codes, formula) for step in described.steps),
            temporaries={name: formula(size) for name, size in described.temporaries.items()},
            main=described.main,
            cuts=described.cuts,
            temporary_bytes=described.temporary_bytes,
            formula=described.formula,
        )
    check_consistent(contents)
    return contents


def _write_step(step: Step, write: ExpressionWriter) -> schema.Step:
    return schema.Step(
        launches=len(launches(step.code)),
        schedule=step.schedule.given(),
        values={name: write(x) for name, x in step.values.items()},
        is_skipped=write(step.is_skipped),
        views={name: schema.View(array, write(offset)) for name, (array, offset) in step.views.items()},
        copied=step.copied,
        is_spare=step.is_spare,
    )


def _read_step(step: schema.Step, codes: Iterator[Code], formula: ExpressionReader) -> Step:
    if step.schedule.keys() - FIELDS:
        raise Error("its schedule has a field that this release does not know")
    *copies, code = islice(codes, step.launches)
    return Step(
        schedule=Schedule(**step.schedule),
        code=code.after(tuple(copies)),
        values={name: formula(x) for name, x in step.values.items()},
        views={name: (view.array, formula(view.offset)) for name, view in step.views.items()},
        is_skipped=formula(step.is_skipped),
        copied=step.copied,
        is_spare=step.is_spare,
    )
