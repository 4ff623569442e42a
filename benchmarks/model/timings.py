"""The file of timings: compressed lines of JSON, one for each workload."""

import lzma
from pathlib import Path

import msgspec

H100, H200 = (Path(__file__).with_name(f"{gpu}.jsonl.xz") for gpu in ("h100", "h200"))


class Timings(msgspec.Struct, array_like=True):
    version: int
    gpu: str
    units: tuple[int, ...]  # that clusters of 1, 2, 4 and 8 fill
    workload: tuple[str, int, int, int]
    vendor: int | None  # nanoseconds, for a plain product
    candidates: list[tuple[int, ...]]
    times: list[int]


def read(path):
    found = msgspec.json.Decoder(Timings).decode_lines(lzma.decompress(path.read_bytes()))
    if any(line.version != 1 for line in found):
        raise ValueError("it is from a newer tileroller")
    return found


def append(path, lines):
    with path.open("ab") as file:
        file.write(lzma.compress(msgspec.json.Encoder().encode_lines(lines), preset=9))
