"""Write a result of each kind with the installed dermbof, on synthetic lesions. See README.md."""

import sys
import tempfile
from pathlib import Path

from write_models import run_command, write_dataset, write_files

from dermbof.config.yaml_loader import dump_yaml
from dermbof.datasets.synthetic import generate_lesion_files

BASE_CONFIG = {
    "dataset": "data/lesions.csv",
    "descriptor": "color_moments",
    "delta": 16,
    "K": 6,
    "validation": {"type": "kfold", "folds": 3},
}
CONFIGS = {
    "run": BASE_CONFIG | {"name": "synthetic run", "subgroups": "streaks"},
    "multiclass": BASE_CONFIG | {"target": "kind"},
    "sweep": BASE_CONFIG | {"sweep": {"K": [4, 8]}},
}
COMMANDS = (
    "run run.yaml --out results/run --no-report",
    "run multiclass.yaml --out results/multiclass --no-report",
    "sweep sweep.yaml --out results/sweep --no-report",
    "train run.yaml --out model.dermbof",
    "evaluate model.dermbof clinic/lesions.csv --set dataset.numbering=separate --out results/evaluate --no-report",
)


def main(output_directory):
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory).resolve()
        write_dataset(root / "data", seed=1)
        write_files(root / "clinic", generate_lesion_files(24, 3, (120, 160)))
        write_files(root, {f"{name}.yaml": dump_yaml(config).encode() for name, config in CONFIGS.items()})
        for command in COMMANDS:
            run_command(root, *command.split(), "--cache", "cache", "--jobs", "1")
        for path in (root / "results").glob("*/*"):
            if path.suffix in (".csv", ".json", ".yaml"):
                content = path.read_bytes().replace(f"{root}/".encode(), b"")
                write_files(output_directory, {path.relative_to(root / "results"): content})


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
