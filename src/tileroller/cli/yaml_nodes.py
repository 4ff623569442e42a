"""YAML as nodes, not objects: they know their lines, keep repeated keys, and leave `N` and `1e3` as they were typed."""

from pathlib import Path

import yaml

from tileroller.errors import Error


def root_of(data: bytes, path: Path) -> yaml.Node:
    try:
        documents = [node for node in yaml.compose_all(data, yaml.BaseLoader) if node.value]
    except yaml.YAMLError as error:
        raise Error(f"{path} is not valid YAML: {_problem(error, data)}") from None
    except RecursionError:
        raise Error(f"{path} is nested too deeply") from None
    if len(documents) != 1:
        raise Error(f"{path} has {len(documents)} YAML documents; give a file with one")
    root: yaml.Node = documents[0]
    return root


def _problem(error: yaml.YAMLError, data: bytes) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        advice = "; indent with spaces" * ("'\\t'" in str(error.problem))
        advice += "; retype its non-breaking spaces" * ("\xa0".encode() in data)
        return f"line {error.problem_mark.line + 1}: {error.problem}{advice}"
    return f"{str(error).splitlines()[0]}; save it as UTF-8"
