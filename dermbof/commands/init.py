"""`init`: list the shipped configs, and copy one for editing."""

import json
import re
from pathlib import Path

from dermbof.core.errors import InputError, format_suggestion
from dermbof.io.atomic import write_bytes_atomic
from dermbof.io.overwrite_policy import OverwritePolicy

SCHEMA_FILE = "dermbof.schema.json"
SCHEMA_MARKER = b"One experiment."
"""The description of `Config` in the JSON Schema. An existing schema file is overwritten only if it contains this."""
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has the configs inside the package. A checkout has them beside it.
SHIPPED_CONFIG_DIRECTORY = _PACKAGE_DIRECTORY / "shipped"
if not SHIPPED_CONFIG_DIRECTORY.is_dir():
    SHIPPED_CONFIG_DIRECTORY = _PACKAGE_DIRECTORY.parent / "configs"


def list_shipped_configs() -> dict[str, Path]:
    """Return the path of each shipped config by its name, such as "patterns/veil"."""
    return {
        path.relative_to(SHIPPED_CONFIG_DIRECTORY).with_suffix("").as_posix(): path
        for path in sorted(SHIPPED_CONFIG_DIRECTORY.rglob("*.yaml"))
    }


def normalize_config_name(name: str) -> str:
    """Convert a config's path in a checkout, `configs/<name>.yaml`, to its name. A name is unchanged."""
    return name.removeprefix("configs/").removesuffix(".yaml")


def read_config_summary(path: Path) -> str:
    """Return the first sentence of a config's opening comment, without its full stop."""
    first_line = path.read_text(encoding="utf-8").partition("\n")[0]
    return first_line.removeprefix("# ").partition(". ")[0].rstrip(".")


def _render_config(path: Path) -> bytes:
    """Return a shipped config with a schema directive for editors, and with its data paths below `data/`."""
    content = re.sub(rb" (\.\./)+data/", b" data/", path.read_bytes())
    return f"# yaml-language-server: $schema={SCHEMA_FILE}\n".encode() + content


def write_config(name: str, output_path: Path | None, overwrite_policy: OverwritePolicy) -> Path:
    """Copy the shipped config `name`, write the JSON Schema beside it, and return the path of the copy.

    `output_path` is the path of the copy. If it is a directory or has no suffix, the copy is written inside it. The
    default is the working directory.
    """
    from dermbof.config.reference import build_json_schema

    configs = list_shipped_configs()
    name = normalize_config_name(name)
    if name not in configs:
        raise InputError(f"no shipped config is named '{name}'. {format_suggestion(name, configs)}")
    path = output_path or Path()
    if path.is_dir() or not path.suffix:
        path /= "experiment.yaml" if name == "starter" else configs[name].name
    content = _render_config(configs[name])
    existing_content = path.read_bytes() if path.is_file() else None
    # An edited config counts as the user's file, which is never replaced.
    is_unedited_copy = any(existing_content == _render_config(config_path) for config_path in configs.values())
    overwrite_policy.check_file(path, is_unedited_copy, has_same_inputs=existing_content == content)
    write_bytes_atomic(path, content)
    schema_path = path.with_name(SCHEMA_FILE)
    if not schema_path.exists() or SCHEMA_MARKER in schema_path.read_bytes():
        write_bytes_atomic(schema_path, json.dumps(build_json_schema(), indent=1).encode())
    return path
