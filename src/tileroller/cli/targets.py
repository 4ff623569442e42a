"""`tileroller targets`."""

import click

from tileroller.targets import TARGETS, Capability, Target

_VERIFIED = {
    "ptx": "on an H100, which runs the code of earlier targets too",
    "amdgpu": "emulated; assembled and linked; waits and hazards checked by LLVM; never run on a GPU",
}


@click.command()
def targets() -> None:
    """List the targets, what each supports, and how that was verified."""
    click.echo("\n\n".join(map(_describe, TARGETS.values())))


def _describe(target: Target) -> str:
    matrix = [row for row in target.instructions if not row.is_outer_product]
    paths = {
        "registers": True,
        "direct": target.direct_bytes or target.has(Capability.ARRIVING_COPY),
        "tma": target.has(Capability.TENSOR_COPY),
        "tdm": target.has(Capability.QUEUED_TENSOR_COPY),
    }
    facts = {
        "hardware": f"waves of {target.wave_size}, {target.lds_bytes // 1024} KiB of LDS",
        "matrix unit": " ".join(dict.fromkeys(str(row.inputs[0]) for row in matrix)) or "none",
        "on request": " ".join(dict.fromkeys(f"accumulation={row.opt_in}" for row in matrix if row.opt_in)) or "none",
        "other types": "converted in registers" + ("" if matrix else ", and multiplied by plain FMA"),
        "block scales": "by the matrix unit" if any(row.scaled_name for row in matrix) else "applied in registers",
        "loads": " ".join(name for name, has in paths.items() if has),
        "settings": " ".join(f":{feature}±" for feature in target.features) or "none",
        "verified": _VERIFIED[target.language],
    }
    return "\n".join([target.name, *(f"  {name:13} {fact}" for name, fact in facts.items())])
