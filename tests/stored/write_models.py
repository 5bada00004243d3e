"""Write a model of every component, and its predictions, with the installed dermbof. See README.md."""

import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import pandas as pd

import dermbof
from dermbof.classifiers import CLASSIFIERS
from dermbof.config.schema import DESCRIPTORS
from dermbof.config.yaml_loader import dump_yaml
from dermbof.datasets.synthetic import generate_lesion_files, generate_tile_files
from dermbof.encoding import ENCODINGS

STORED_DIRECTORY = Path(__file__).absolute().parent
LESION_DIRECTORY = STORED_DIRECTORY / "lesions"
BASE_CONFIG = {"delta": 16, "K": 3}
CONTINUOUS_CLASSIFIERS = ("logistic", "svm")
"""Classifiers whose scores are continuous in the features, so that any change of a descriptor changes a score."""
SMALL_PARAMETERS = {
    "random_forest": {"trees": 9},
    "gradient_boosting": {"rounds": 9},
    "dinov2": {"size": 56, "tokens": "class"},
    "backbone": {"model": "timm/resnet18.a1_in1k", "size": 64, "layers": [2, 3]},
    "finetune": {"model": "timm/test_efficientnet.r160_in1k", "size": 64, "epochs": 1},
}
ESTIMATORS = {
    "ensemble.ExtraTreesClassifier": {"n_estimators": 5},
    "ensemble.HistGradientBoostingClassifier": {"max_iter": 5, "min_samples_leaf": 3},
    "neural_network.MLPClassifier": {"hidden_layer_sizes": [4], "solver": "lbfgs"},
}


def create_small_component(name):
    return {"type": name} | SMALL_PARAMETERS.get(name, {})


def iter_configs():
    """Yield each model's name and config overrides.

    Each descriptor gets its own model, since late fusion can give a descriptor zero weight and so hide a change in it.
    """
    for name, classifier in zip(
        [name for name in DESCRIPTORS if name not in ("columns", "scores")], cycle(CONTINUOUS_CLASSIFIERS)
    ):
        yield name, {"descriptor": create_small_component(name), "encoding": "pooled", "classifier": classifier}
    for name in ENCODINGS:
        descriptor = "streaks_betta" if name == "roc_thresholds" else "color_moments"
        yield f"encoding-{name}", {"descriptor": descriptor, "encoding": name}
    yield "labeller", {"descriptor": "veil_arroyo", "encoding": {"type": "labeller", "labels": "blue_whitish_veil"}}
    yield "own-detectors", {"descriptor": ["veil_relative", "vessels_betta", "shape"], "classifier": "seven_point"}
    for name in (name for name in CLASSIFIERS if name != "sklearn"):
        for target in ("melanoma", "kind"):
            yield (
                f"{name}-{target}",
                {
                    "descriptor": "laws",
                    "encoding": "pooled",
                    "classifier": create_small_component(name),
                    "target": target,
                },
            )
    for kernel in ("linear", "chi_square", "intersection"):
        yield f"svm-{kernel}", {"K": 8, "classifier": {"type": "svm", "kernel": kernel}, "threshold": "native"}
    yield "seven_point", {"descriptor": "color_moments", "encoding": "pooled", "classifier": "seven_point"}
    for fusion in ("early", "late"):
        yield (
            f"fusion-{fusion}",
            {"descriptor": ["color_moments", "glcm", "shape"], "delta": [16, 24], "fusion": fusion},
        )
    pooled_config = {"descriptor": "color_moments", "encoding": "pooled"}
    yield "preprocess", pooled_config | {"preprocess": ["color_constancy", "hair", "reflections"], "max_side": 128}
    yield (
        "scales",
        pooled_config | {"preprocess": ["field_scale", "skin_tone", {"type": "lesion_scale", "diameter": 90}]},
    )
    yield "views", pooled_config | {"augment": ["flips", "turns", "color", "scale"], "average_views": True}
    for name, params in ESTIMATORS.items():
        classifier = {"type": "sklearn", "estimator": f"sklearn.{name}", "params": params}
        yield f"sklearn-{name.partition('.')[2]}", pooled_config | {"classifier": classifier}
    yield "columns", {"descriptor": {"type": "columns", "names": ["streaks", "regression", "blue_whitish_veil"]}}
    yield "plugin", {"plugins": STORED_DIRECTORY / "plugin.py", "descriptor": "darkness"}
    for sampling in ("dog", "harris_laplace"):
        yield f"sampling-{sampling}", pooled_config | {"sampling": sampling}
    yield "histogram-soft", {"descriptor": "color_moments", "encoding": {"type": "histogram", "assignment": "soft"}}
    yield "fisher-pca", {"descriptor": "color_moments", "encoding": {"type": "fisher", "pca": 3}}
    yield "svm-landmarks", pooled_config | {"classifier": {"type": "svm", "landmarks": 16}}
    yield "threshold-sensitivity", pooled_config | {"threshold": {"type": "sensitivity", "at_least": 0.8}}
    yield "boosted_svm-oversample", pooled_config | {"classifier": "boosted_svm", "balance": "oversample"}
    yield "tuned", pooled_config | {"classifier": "svm", "tune": {"classifier.C": [0.5, 4]}}
    yield "validated", pooled_config | {"validation": {"type": "kfold", "folds": 3}}
    yield (
        "named-classes",
        pooled_config | {"target": {"column": "kind", "classes": {"x": "a", "y": ["b", "c"]}, "positive": "x"}},
    )


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def write_dataset(directory, seed):
    """Write 36 synthetic lesions, with a further column of three classes, and return the path of their table."""
    write_files(directory, generate_lesion_files(36, seed, (120, 160)))
    table_path = directory / "lesions.csv"
    pd.read_csv(table_path).assign(kind=list("abc") * 12).to_csv(table_path, index=False)
    return table_path


def run_command(working_directory, *arguments):
    subprocess.run([sys.executable, "-m", "dermbof", *arguments], check=True, cwd=working_directory)


def write_lesion_models(output_directory, working_directory, table_path):
    options = {"cache": working_directory / "cache", "quiet": True}
    write_files(working_directory / "tiles", generate_tile_files(4, 0))
    tile_overrides = {
        "dataset": {"path": str(working_directory / "tiles"), "masks": "whole"},
        "target": "class",
        "descriptor": "laws",
        "max_side": 48,
    }
    predictions = []
    for name, overrides in (*iter_configs(), ("tiles", tile_overrides)):
        config = {"dataset": str(table_path)} | BASE_CONFIG | overrides
        model = dermbof.train(config, validate=name == "validated", **options)
        model.save(output_directory / f"{name}.dermbof")
        predictions.append(model.predict(LESION_DIRECTORY / "lesions.csv", **options).assign(model=name))

    site_table_path = write_dataset(working_directory / "clinic", seed=3)
    for name, source_name in {"adapted": "logistic-melanoma", "adapted-kind": "logistic-kind"}.items():
        model_path = output_directory / f"{name}.dermbof"
        arguments = ["adapt", output_directory / f"{source_name}.dermbof", site_table_path, "--out", model_path]
        run_command(working_directory, *arguments, "--set", "dataset.numbering=separate", "--cache", "cache")
        predictions.append(
            dermbof.load_model(model_path).predict(LESION_DIRECTORY / "lesions.csv", **options).assign(model=name)
        )
    pd.concat(predictions).to_csv(output_directory / "predictions.csv", index=False)


def write_pixel_model(output_directory, working_directory, table_path):
    config = {"dataset": str(table_path), "validation": {"type": "kfold", "folds": 2}}
    (working_directory / "pixels.yaml").write_text(dump_yaml(config))
    run_command(working_directory, "pixels", "pixels.yaml", "--out", "pixels")
    model_path = working_directory / "pixels/labeller.dermbof"
    run_command(working_directory, "segment", LESION_DIRECTORY / "images", "--model", model_path, "--out", "masks")
    paths = [model_path, *(working_directory / "masks").glob("*.png")]
    write_files(output_directory / "pixels", {path.name: path.read_bytes() for path in paths})


def main(output_directory):
    if not LESION_DIRECTORY.exists():
        write_files(LESION_DIRECTORY, generate_lesion_files(6, 2, (120, 160)))
    with tempfile.TemporaryDirectory() as temporary_directory:
        working_directory = Path(temporary_directory)
        table_path = write_dataset(working_directory / "data", seed=1)
        write_lesion_models(output_directory, working_directory, table_path)
        write_pixel_model(output_directory, working_directory, table_path)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
