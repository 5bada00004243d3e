"""Time every command and option on a small and a large data set, with an empty cache. See docs/performance.md."""

import argparse
import shlex
import tempfile
import zlib
from contextlib import chdir
from pathlib import Path

from benchmarks.timing import DERMBOF_COMMAND, measure_command
from dermbof.classifiers import CLASSIFIERS
from dermbof.config.schema import DESCRIPTORS
from dermbof.datasets.config import DatasetConfig
from dermbof.datasets.loading import load_dataset
from dermbof.encoding import ENCODINGS
from dermbof.io.csv_files import format_csv
from dermbof.patterns import DETECTORS
from studies.tables import publish_table

RUN = "run run.yaml --no-report"
"""The arguments that most rows start with. `write_inputs` writes run.yaml."""
FOREST_CLASSIFIER = "{type: sklearn, estimator: sklearn.ensemble.ExtraTreesClassifier}"
COLUMNS_DESCRIPTOR = "{type: columns, names: [age, site]}"
PLUGIN_SOURCE = """
import dermbof

@dermbof.patch_descriptor
def span(patch):
    return [patch.min(), patch.max()]
"""
COMMANDS_WITHOUT_CACHE_OPTION = ("compare", "list")
COMMANDS = {
    "run": RUN,
    "run, with the report": "run run.yaml",
    "run, tuning C over 3 values": f"{RUN} --set 'tune.classifier.C=[0.1, 1, 10]'",
    "run, tuning K over 2 values": f"{RUN} --set 'tune.K=[100, 200]'",
    "run, late fusion of 3": f"{RUN} --set 'descriptor=[color, laws, gradient]'",
    "run, automatic masks": f"{RUN} --set dataset.masks=auto",
    "run, color_constancy": f"{RUN} --set preprocess=color_constancy",
    "run, hair and reflections": f"{RUN} --set 'preprocess=[hair, reflections]'",
    "run, dog": f"{RUN} --set sampling=dog",
    "run, harris_laplace": f"{RUN} --set sampling=harris_laplace",
    "run, with duplicate detection": f"{RUN} --set duplicates=geometric",
    "run, 200 permutations": f"{RUN} --set permutations=200",
    "run, one augmented copy": f"{RUN} --set 'augment=[flips, turns, color, scale]'",
    "run, skin_tone and lesion_scale": f"{RUN} --set 'preprocess=[skin_tone, lesion_scale]'",
    "run, a labeller": f"{RUN} --set descriptor=veil_arroyo --set encoding=labeller",
    "run, a scikit-learn forest": f"{RUN} --set 'classifier={FOREST_CLASSIFIER}'",
    "run, test-time augmentation": f"{RUN} --set augment=flips --set views=3 --set average_views=true",
    "run, roc_thresholds": f"{RUN} --set descriptor=streaks_betta --set encoding=roc_thresholds",
    "run, a plug-in": f"{RUN} --set plugins=plugin.py --set descriptor=span",
    "run, with two columns": f"{RUN} --set 'descriptor=[color, {COLUMNS_DESCRIPTOR}]'",
    "run, two subgroups and PDF": "run run.yaml --set 'subgroups=[age, site]' --pdf",
    "run, by_column": f"{RUN} --set 'validation={{type: by_column, column: site}}'",
    "sweep, a learning curve of 4": "sweep run.yaml --set 'sweep={validation.train_fraction: [0.2, 0.4, 0.7, 1]}'",
    "compare, with the report": "compare run 'run, dog' 'run, automatic masks'",
    "list": "list .",
    "check": "check run.yaml",
    "segment": "segment images",
    "train": "train run.yaml",
    "train --validate": "train run.yaml --validate",
    "train on the other data set": "train run.yaml --set dataset=OTHER",
    "evaluate": "evaluate 'train on the other data set' DATASET",
    "adapt": "adapt 'train on the other data set' DATASET",
    "predict": "predict train images --masks masks",
    "predict --structures": "predict train images --masks masks --structures",
    "predict --no-report": "predict train images --masks masks --no-report",
    "detect": "detect images --masks masks",
    "detect --method": "detect images --masks masks --method network_barata",
}
"""Arguments by row label. The label is also the output path, which later commands read.

`DATASET` stands for the path of the timed data set, and `OTHER` for that of the other one.
"""
COMPONENT_COMMANDS = (
    {
        f"features, {name}": f"features run.yaml --set descriptor={name}"
        for name in DESCRIPTORS
        if name not in (*DETECTORS, "backbone", "dinov2", "columns", "scores")
    }
    | {
        f"encoding {name}, K=32": f"{RUN} --set encoding={name} --set K=32"
        for name in ENCODINGS
        if name != "roc_thresholds"
    }
    | {f"classifier {name}": f"{RUN} --set classifier={name}" for name in CLASSIFIERS if name != "sklearn"}
)
"""Arguments by row label for `--components`: one row per descriptor, encoding and classifier."""


def write_inputs(dataset: Path) -> None:
    """Write the inputs of `COMMANDS` to the working directory. Ages and sites are synthetic: only time is measured."""
    rows = []
    for record in load_dataset([DatasetConfig(path=str(dataset))]).records:
        for directory, path in (("images", Path(record.image)), ("masks", Path(record.mask))):
            Path(directory).mkdir(exist_ok=True)
            Path(directory, path.name).symlink_to(path)
        lesion_hash = zlib.crc32(record.labels.get("lesion_id", record.id).encode())
        synthetic_columns = {"age": 20 + lesion_hash % 61, "site": ("arm", "back", "leg")[lesion_hash % 3]}
        rows.append({**record.labels, "id": record.id, "image": record.image, "mask": record.mask, **synthetic_columns})
    Path("table.csv").write_text("".join(format_csv(rows)))
    Path("run.yaml").write_text("dataset: table.csv\nduplicates: exact")
    Path("plugin.py").write_text(PLUGIN_SOURCE)


def time_commands(commands: dict[str, str], dataset: Path, other_dataset: Path) -> dict[str, str]:
    """Run `commands` in order in a temporary directory, and return the formatted seconds of each by label."""
    seconds_by_label = {}
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_inputs(dataset)
        for index, (label, command) in enumerate(commands.items()):
            arguments = [
                argument.replace("DATASET", str(dataset)).replace("OTHER", str(other_dataset))
                for argument in shlex.split(command)
            ]
            if arguments[0] not in COMMANDS_WITHOUT_CACHE_OPTION:
                arguments += ["--quiet", "--cache", f"cache{index}"]
            seconds_by_label[label] = f"{measure_command([*DERMBOF_COMMAND, *arguments, '--out', label]).seconds:.1f}"
            print(label, seconds_by_label[label], flush=True)
    return seconds_by_label


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("small", type=Path, help="a data set with masks and a melanoma label, such as PH2")
    parser.add_argument("large", type=Path, help="another such data set, of about 2,000 images")
    parser.add_argument("--components", action="store_true", help="time each component instead of each command")
    options = parser.parse_args()
    kind = "component" if options.components else "command"
    commands = COMPONENT_COMMANDS if options.components else COMMANDS
    small_dataset, large_dataset = options.small.absolute(), options.large.absolute()
    small_seconds = time_commands(commands, small_dataset, large_dataset)
    large_seconds = time_commands(commands, large_dataset, small_dataset)
    rows = [{kind: label, "PH2, s": small_seconds[label], "HAM10000, s": large_seconds[label]} for label in commands]
    publish_table(f"speed/{kind}s", rows)


if __name__ == "__main__":
    main()
