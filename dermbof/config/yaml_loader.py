"""A restricted YAML dialect in which `1e-2` is a number, `no` and `007` are strings, and keys must be unique."""

import re
from typing import Any

import yaml

from dermbof.core.errors import InputError

MAX_NODE_COUNT = 200_000
MAX_NESTING_DEPTH = 24
_STRING_TAG = "tag:yaml.org,2002:str"
_SCALAR_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "merge": r"<<",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]{0,18})",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?|[0-9]+[eE][-+]?[0-9]{1,2})",
}
_RESOLVERS: Any = {
    None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{pattern})$")) for tag, pattern in _SCALAR_PATTERNS.items()]
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = _RESOLVERS


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


# A string is quoted if either this loader or a standard one would parse it as another type.
_Dumper.yaml_implicit_resolvers = {**yaml.SafeDumper.yaml_implicit_resolvers, **_RESOLVERS}


def _validate_keys(node: yaml.MappingNode) -> None:
    """Reject duplicate and non-scalar keys, and tag every key but the merge key as a string."""
    lines_by_key: dict[str, int] = {}
    for key, _ in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise ValueError(f"line {line}: a key must be a name")
        if key.value in lines_by_key:
            raise ValueError(f"line {line}: the key '{key.value}' is repeated from line {lines_by_key[key.value]}")
        lines_by_key[key.value] = line
        if key.value != "<<":
            key.tag = _STRING_TAG


def _validate_nodes(root: yaml.Node) -> None:
    """Reject invalid keys, unsupported tags and unbounded alias expansion before any object is constructed."""
    stack = [(root, 0)]
    visited_count = 0
    while stack:
        node, depth = stack.pop()
        visited_count += 1
        if visited_count + len(stack) > MAX_NODE_COUNT or depth > MAX_NESTING_DEPTH:
            raise ValueError(
                "the YAML nests or expands too far, through aliases or otherwise "
                f"(limits: {MAX_NODE_COUNT} values, {MAX_NESTING_DEPTH} levels)"
            )
        line = node.start_mark.line + 1
        if isinstance(node, yaml.SequenceNode):
            stack += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            _validate_keys(node)
            stack += [(item, depth + 1) for _, item in node.value]
        elif re.search(r"[\ud800-\udfff]", node.value):
            raise ValueError(f"line {line}: an escape gives a Unicode surrogate; type the character itself")
        if node.tag.rpartition(":")[2] not in ("str", "seq", "map", *_SCALAR_PATTERNS):
            raise ValueError(f"line {line}: the tag {node.tag} is not allowed")


def _tag_labels_as_strings(node: yaml.Node, dotted_key: str) -> None:
    """Keep decimals under `target` or `positive` as strings, since `1.10` and `1.1` are different labels."""
    if isinstance(node, yaml.MappingNode):
        for key, item in node.value:
            _tag_labels_as_strings(item, f"{dotted_key}.{key.value}")
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _tag_labels_as_strings(item, dotted_key)
    elif node.tag.endswith(":float") and {"target", "positive"} & set(dotted_key.split(".")):
        node.tag = _STRING_TAG


def parse_yaml(text: str, origin: str, dotted_key: str = "") -> Any:
    """Parse a config, or one value of it, to plain data.

    Parameters
    ----------
    text
        One YAML document.
    origin
        The file or option that `text` came from, for error messages.
    dotted_key
        The key whose value `text` is, or "" for a complete config.

    Raises
    ------
    InputError
        If `text` is not valid in this dialect.
    """
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _validate_nodes(root)
        _tag_labels_as_strings(root, dotted_key)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Put a Windows path in single quotes." if "double-quoted" in (error.context or "") else ""
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}.{hint}") from error
    except RecursionError as error:
        raise InputError(f"{origin}: the YAML nests too deeply") from error
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise InputError(f"{origin}: {error}") from error


def dump_yaml(value: object) -> str:
    """Format plain data as YAML that both `parse_yaml` and a standard loader read back unchanged."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110)
