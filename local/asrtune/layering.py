"""Merging YAML files and `--set` overrides, in order, into a validated config `Section`."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from asrtune.config import Section
from asrtune.errors import UserError

MAX_CONFIG_BYTES = 100_000  # also the limit on the number of values, with aliases expanded
MAX_NESTING = 20
_PATH_KEYS = {"augment": ("noise", "rooms"), "model_conf": ("tokenizer",)}

Layer = tuple[str, Mapping[str, Any]]  # where the values came from, and the values


def read_layer(path: Path) -> Layer:
    with open(path, "rb") as file:
        values = _parse_yaml(file.read(MAX_CONFIG_BYTES + 1), str(path)) or {}
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold lines of the form `key: value`.")
    return str(path), _anchored(values, path.parent)


def override_layer(assignment: str) -> Layer:
    """Parse a `--set` assignment into a layer: `a.b=1` becomes {"a": {"b": 1}}."""
    origin = f"--set {assignment}"
    dotted, equals, text = assignment.partition("=")
    if not (equals and dotted and text.strip()):
        raise UserError(f"{origin}: write key=value, as in --set epochs=3.")
    if dotted.count(".") >= MAX_NESTING:
        raise UserError(f"--set: keys nest more than {MAX_NESTING} deep.")
    value = _parse_yaml(text, origin)
    for key in reversed(dotted.strip().split(".")):
        value = {key: value}
    return origin, value


def anchored_override(assignment: str, folder: Path) -> str:
    """Return the override with its paths made absolute, so that it can be stored and reused."""
    typed = override_layer(assignment)[1]
    value: Any = _anchored(typed, folder)
    if value == typed:
        return assignment
    dotted = assignment.partition("=")[0]
    for key in dotted.strip().split("."):
        value = value[key]
    return f"{dotted}={json.dumps(value, ensure_ascii=False)}"


def anchored_model(name: Any, folder: Path) -> Any:
    """Return the absolute path of `name` if it exists in `folder`, else `name`, as a hub name."""
    path = os.path.abspath(folder / os.path.expanduser(str(name)))
    return path if os.path.exists(path) else name


def build[AnySection: Section](section: type[AnySection], layers: Iterable[Layer]) -> AnySection:
    """Merge `layers`, the last winning, and check the result. An error names the layer at fault."""
    layers = list(layers)
    merged: Mapping[str, Any] = {}
    for _, values in layers:
        merged = merge(merged, values)
    try:
        return section.model_validate(merged)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            keys = [key for key in fault["loc"] if isinstance(key, str)]
            origin, _ = max(reversed(layers), key=lambda layer: _depth(layer[1], keys))
            unknown = fault["type"] == "extra_forbidden"
            problem = "no such key (docs/configuration.md lists them)" if unknown else fault["msg"]
            faults.append(f"{origin}: {'.'.join(keys)}: {problem}")
        raise UserError("\n".join(faults)) from None


class _Loader(yaml.SafeLoader):
    """A YAML loader that leaves `no` as text, for Norwegian. Boolean settings still accept it."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        lines: dict[str, int] = {}
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            line = key.start_mark.line + 1
            if key.value in lines:
                raise ValueError(
                    f"the key {key.value} is on line {lines[key.value]} and again on line {line}."
                )
            lines[key.value] = line
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:bool", lambda _, node: node.value)


def _parse_yaml(text: bytes | str, origin: str) -> Any:
    if len(text) > MAX_CONFIG_BYTES:
        raise UserError(f"{origin[:200]} is over {MAX_CONFIG_BYTES:,} bytes. Is it a config?")
    try:
        _check_size(text, origin)
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{origin} is not valid YAML: {error}") from None


def _check_size(text: bytes | str, origin: str) -> None:
    """Reject YAML that is too large or deep with its aliases expanded, before it is built."""
    anchors: dict[str | None, tuple[int, int]] = {}  # each anchor's number of values and depth
    parents: list[tuple[str | None, int, int]] = [(None, 0, 0)]  # likewise, for open collections
    for event in yaml.parse(text, _Loader):
        anchor, values, depth = getattr(event, "anchor", None), 1, 0
        if isinstance(event, yaml.CollectionStartEvent):
            anchors[anchor] = (0, MAX_NESTING + 1)  # inside itself, an alias nests without end
            parents.append((anchor, 0, 0))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values, depth = parents.pop()
            depth += 1
            anchors[anchor] = values, depth
        elif isinstance(event, yaml.AliasEvent):
            values, depth = anchors.get(anchor, (1, 0))
        name, total, deepest = parents[-1]
        parents[-1] = name, total + values, max(deepest, depth)
        if len(parents) - 1 + depth > MAX_NESTING or total + values > MAX_CONFIG_BYTES:
            raise UserError(
                f"{origin[:200]} nests more than {MAX_NESTING} deep, "
                f"or holds over {MAX_CONFIG_BYTES:,} values."
            )


def _anchored(values: Mapping[str, Any], folder: Path) -> Mapping[str, Any]:
    """Return `values` with the relative paths among them resolved against `folder`."""
    if _depth(values, ["quality", "models"]) == 2:
        typed = values["quality"]["models"]
        names = typed if isinstance(typed, list) else [typed]
        if (models := [anchored_model(name, folder) for name in names]) != names:
            values = merge(values, {"quality": {"models": models}})
    for section, keys in _PATH_KEYS.items():
        for key in keys:
            name = values[section][key] if _depth(values, [section, key]) == 2 else None
            if isinstance(name, str):
                path = os.path.abspath(folder / os.path.expanduser(name))
                values = merge(values, {section: {key: path}})
    return values


def merge(old: Any, new: Any) -> Any:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return {**old, **{key: merge(old.get(key), value) for key, value in new.items()}}
    return new


def _depth(values: Any, keys: list[str]) -> int:
    """Return how many leading keys of the nested path `keys` exist in `values`."""
    if keys and isinstance(values, Mapping) and keys[0] in values:
        return 1 + _depth(values[keys[0]], keys[1:])
    return 0
