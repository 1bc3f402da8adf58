"""YAML as people mean it, and with a limit on what its aliases may stand for."""

import re
from functools import cache
from typing import Any

import yaml

MAX_BYTES = 16 * 2**20
"""Of a document with its aliases written out."""
_BYTES_A_VALUE = 16
_PATH_KEYS = ("path", "labels", "dataset")
"""Whose values stay text, for a folder called 2024 or 2024-05-31."""
_HINTS = {
    "an alias|undefined alias": "Put a pattern that starts with * in quotes.",
    "double-quoted scalar": "Write a path with / or in single quotes.",
    r"character '\\t'": "Indent with spaces, not tabs.",
    "unacceptable character": "Save it as UTF-8. If it is data, name it to `geofuse init`.",
}


def read_yaml(text: str | bytes) -> Any:
    """Any fault is a ValueError that says where it is."""
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is longer than the limit of {MAX_BYTES >> 20} MB. Check the path.")
    try:
        return yaml.load(text, _Loader)
    except RecursionError:
        raise ValueError("it nests without end. Remove the alias that holds itself.") from None
    except yaml.YAMLError as error:
        hints = [hint for sign, hint in _HINTS.items() if re.search(sign, str(error))]
        if "\N{NO-BREAK SPACE}".encode() in (text.encode() if isinstance(text, str) else text):
            hints.append("Retype its no-break spaces, which text from a web page may have.")
        raise ValueError("\n".join([str(error), *hints])) from error


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        @cache
        def size(node: yaml.Node) -> int:
            if isinstance(node, yaml.ScalarNode):
                return _BYTES_A_VALUE + len(node.value)
            parts = node.value if isinstance(node, yaml.SequenceNode) else _flat(node.value)
            return _BYTES_A_VALUE + sum(map(size, parts))

        if size(node) > MAX_BYTES:
            raise ValueError(
                f"its aliases stand for more than the limit of {MAX_BYTES >> 20} MB. Use fewer."
            )
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Keys stay text, even `no` or `2024`, and none may be repeated."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise ValueError(f"line {line} repeats the key '{key.value}'. Keep only one.")
                seen.add(key.value)
                key.tag = self.DEFAULT_SCALAR_TAG
        for key, value in node.value:
            if key.value in _PATH_KEYS and value.tag.endswith((":int", ":timestamp")):
                value.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: yaml.ScalarNode) -> int:
        """YAML 1.1 takes the orbit 022 for octal, and so for 18."""
        return int(node.value) if node.value.isdigit() else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)


def _flat(pairs: list[tuple[yaml.Node, yaml.Node]]) -> list[yaml.Node]:
    return [node for pair in pairs for node in pair]
