"""Migration of the config and the state in older model files to their current versions.

A "stored value" is the serialized form of a `Serializable`: a mapping with its name, version and fields. This module
uses only serialized names and keys, so it does not change when a class does.

Format 1 held untyped mappings, whose meaning came from the config. They are first rewritten as stored values of
version 1. The functions in `UPGRADES` then upgrade each stored value one version at a time, innermost first.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dermbof.core.serializable import NAME_KEY, VERSION_KEY
from dermbof.models.pipeline import Pipeline
from dermbof.patterns import DETECTORS

PlainMapping = dict[str, Any]
FORMAT_1_DETECTOR_PARAMETERS = {"lengths": "pixels", "colors": "camera"}
FORMAT_1_PARAMETERS: dict[str, PlainMapping] = {
    "dinov2": {"precision": "float32"},
    "network_betta": {"periods": [6, 20]},
    "network_grana": {"without": ["coverage_*"]},
    "streaks_betta": {"levels": [0.5], "ratio": 2, "sharpness": 0, "without": ["fingers_*"]},
    "streaks_mirzaalian": {"tubularness": "gray"},
    "streaks_sadeghi": {"regular": "complete"},
    "seven_point": {"own_detectors": False},
}
FORMAT_2_PARAMETERS: dict[str, PlainMapping] = {
    "backbone": {"outputs": "legacy", "channels": "rgb"},
    "dinov2": {"outputs": "legacy"},
}
LAST_BRANCH_INDEX = -1


def _migrate_format_1_component(component: PlainMapping) -> PlainMapping:
    if component["type"] in (*DETECTORS, "gola"):
        component = component | FORMAT_1_DETECTOR_PARAMETERS
    return component | FORMAT_1_PARAMETERS.get(component["type"], {})


def migrate_config(config: PlainMapping, format_version: int) -> PlainMapping:
    """Return a stored `config` with the parameters under which its components work as they did in `format_version`."""
    entries, classifier = config["descriptor"], config["classifier"]
    if format_version < 2:
        entries = list(map(_migrate_format_1_component, entries))
        classifier = _migrate_format_1_component(classifier)
    if format_version < 3:
        entries = [entry | FORMAT_2_PARAMETERS.get(entry["type"], {}) for entry in entries]
    return config | {"descriptor": entries, "classifier": classifier}


def _create_stored_value(name: str, version: int = 1, /, **fields: Any) -> PlainMapping:
    return {NAME_KEY: name, VERSION_KEY: version, **fields}


def _copy_fields(name: str, state: PlainMapping, *keys: str) -> PlainMapping:
    """Return a stored value of version 1 with the `keys` of `state` as its fields."""
    return _create_stored_value(name, **{key: state[key] for key in keys})


# Format 1


def _convert_gaussians(state: PlainMapping) -> PlainMapping:
    return _copy_fields("class gaussians", state, "means", "whiteners", "offsets")


def _convert_projected_gaussians(state: PlainMapping) -> PlainMapping:
    return _create_stored_value("projected gaussians", axes=state["discriminants"], gaussians=_convert_gaussians(state))


def _convert_encoder(config: PlainMapping, state: PlainMapping) -> PlainMapping:
    scaling = _copy_fields("scaling", state["scaling"], "kept", "mean", "factor")
    space = _create_stored_value("patch space", compress=config["compress"], scaling=scaling, axes=state.get("axes"))
    match config["type"]:
        case "histogram":
            temperature = state.get("temperature")
            return _create_stored_value(
                "histogram", space=space, centres=state["centres"], temperature=temperature, power=config["power"]
            )
        case "vlad":
            return _create_stored_value("vlad", space=space, centres=state["centres"], power=config["power"])
        case "fisher":
            mixture = _copy_fields("gaussian mixture", state, "weights", "variances") | {"means": state["centres"]}
            return _create_stored_value("fisher", space=space, mixture=mixture, power=config["power"])
        case "mil":
            return _create_stored_value("mil", space=space, concepts=state["concepts"])
        case "pixel_labels":
            return _create_stored_value("label shares", space=space, labeller=_convert_projected_gaussians(state))
    return _create_stored_value("pooled", statistics=config["statistics"], compress=config["compress"], scaling=scaling)


def _convert_svm(config: PlainMapping, state: PlainMapping) -> PlainMapping:
    svm = _copy_fields("support vectors", state, "gamma", "origin", "vectors", "coefficients", "bias")
    return svm | {"kernel": config["kernel"]}


def _convert_classifier(config: PlainMapping, state: PlainMapping) -> PlainMapping:
    match config["type"]:
        case "svm":
            return _convert_svm(config, state)
        case "boosted_svm":
            voters = [_convert_svm(config, svm_state) for svm_state in state["models"]]
            return _create_stored_value("weighted vote", voters=voters, votes=state["votes"])
        case "knn":
            neighbor_count = min(config["k"], len(state["x"]))
            return _create_stored_value(
                "neighbours", k=neighbor_count, distance=config["distance"], vectors=state["x"], votes=state["votes"]
            )
        case "adaboost":
            features, thresholds, below, above = np.moveaxis(state["stumps"], 2, 0)
            return _create_stored_value(
                "stumps", features=features.astype(int), thresholds=thresholds, below=below, above=above
            )
        case "logistic":
            return _copy_fields("linear", state, "slopes", "bias")
        case "gaussian" | "discriminant":
            gaussians = _convert_gaussians(state)
            return _create_stored_value("gaussian classifier", gaussians=gaussians, selected=state.get("selected"))
    trees = _copy_fields("trees", state, "roots", "depth", "children", "feature", "threshold", "value")
    if config["type"] == "gradient_boosting":
        return _create_stored_value("boosted trees", trees=trees, rounds=config["rounds"], rate=config["rate"])
    smoothing = {"random_forest": 0.01, "decision_tree": 0.05}[config["type"]]
    return _create_stored_value("forest", trees=trees, smoothing=smoothing)


def _convert_stack(pipeline: Pipeline, state: PlainMapping) -> PlainMapping:
    configs = [classifier.to_config() for classifier in pipeline.config.get_branch_classifiers()]
    return _create_stored_value(
        "stack",
        classifiers=[_convert_classifier(*pair) for pair in zip(configs, state["models"], strict=True)],
        fusions=[_copy_fields("fusion", fusion, "slopes", "bias", "shares") for fusion in state["fusion"]],
        threshold=state["facts"].get("threshold", 0.5),
        priors=state["priors"] if len(state["priors"]) > 1 else None,
    )


def _convert_meta_classifier(pipeline: Pipeline, state: PlainMapping) -> PlainMapping:
    if "heads" not in state:
        return _convert_stack(pipeline, state)
    criteria = {criterion: _convert_stack(pipeline, stack) for criterion, stack in state["heads"].items()}
    return _create_stored_value("checklist", criteria=criteria)


def convert_format_1_state(content: PlainMapping, pipeline: Pipeline) -> PlainMapping:
    """Rewrite the state in the `content` of a format 1 file as stored values of version 1."""
    state = content["state"]
    if content["kind"] == "pixels":
        return _convert_projected_gaussians(state)
    branches = []
    for branch, encoder_states, scales in zip(pipeline.branches, state["encoders"], state["scales"], strict=True):
        configs = [spec.encoding.to_config() for spec in branch.get_encoder_specs()]
        encoders = [_convert_encoder(*pair) for pair in zip(configs, encoder_states, strict=True)]
        branches.append(_create_stored_value("branch", encoders=encoders, scales=scales))
    return _create_stored_value(
        "pipeline",
        classes=content["classes"],
        branches=branches,
        learner=_convert_meta_classifier(pipeline, state["learner"]),
        familiarity=_copy_fields("familiarity", content["familiar"], "mean", "factor", "references", "limit"),
        tile_side=content["tile_side"],
        for_model_format_1=True,
    )


# Format 2, in which a meta-classifier held the classifiers of the branches. Each meta-classifier becomes a "stacked
# model", whose "vector branch" values pair a classifier with the index of its branch. `_upgrade_pipeline_branches` then
# adds that branch's encoders.


def _create_stacked_model(branches: Sequence[PlainMapping], meta_classifier: PlainMapping) -> PlainMapping:
    return _create_stored_value("stacked model", branches=branches, meta_classifier=meta_classifier)


def _create_vector_branch(index: int, classifier: PlainMapping | None) -> PlainMapping:
    return _create_stored_value("vector branch", block_index=index, classifier=classifier)


def _convert_calibrator(stack: PlainMapping) -> PlainMapping | None:
    """Return the calibrator of a version 1 `stack`, or None if it has none.

    Such a stack has a multinomial model in `joint`, or one binary model per column in `fusions`, or neither.
    """
    if joint := stack.get("joint"):
        return _copy_fields("calibrator", joint, "slopes", "bias") | {
            "branch_weights": joint["shares"],
            "is_multinomial": True,
        }
    if not (fusions := stack["fusions"]):
        return None
    return _create_stored_value(
        "calibrator",
        slopes=np.array([fusion["slopes"] for fusion in fusions]),
        bias=np.array([fusion["bias"] for fusion in fusions]),
        branch_weights=np.mean([fusion["shares"] for fusion in fusions], axis=0),
        is_multinomial=False,
    )


def _upgrade_stack(stack: PlainMapping) -> PlainMapping:
    branches = [_create_vector_branch(index, classifier) for index, classifier in enumerate(stack["classifiers"])]
    meta_classifier = _create_stored_value(
        "stack", 2, calibrator=_convert_calibrator(stack), threshold=stack["threshold"], priors=stack["priors"]
    )
    return _create_stacked_model(branches, meta_classifier)


def _upgrade_checklist(checklist: PlainMapping) -> PlainMapping:
    """Convert a version 1 `checklist` to a stacked model.

    A criterion that `checklist["branches"]` does not list reads all branches. The fixed rules are in the last branch.
    """
    branches: list[PlainMapping] = []
    criteria, branch_indices = {}, {}
    for criterion, model in checklist["criteria"].items():
        criteria[criterion] = model["meta_classifier"] if model else None
        if model:
            indices = checklist.get("branches", {}).get(criterion, range(len(model["branches"])))
            branch_indices[criterion] = list(range(len(branches), len(branches) + len(indices)))
            for index, branch in zip(indices, model["branches"], strict=True):
                branches.append(branch | {"block_index": index})
    meta_classifier = _create_stored_value(
        "checklist",
        2,
        criteria=criteria,
        branch_indices=branch_indices,
        rule_columns=checklist.get("ruled", {}),
        rule_branch_index=len(branches),
    )
    if meta_classifier["rule_columns"]:
        branches.append(_create_vector_branch(LAST_BRANCH_INDEX, None))
    return _create_stacked_model(branches, meta_classifier)


def _upgrade_adapted(adapted: PlainMapping) -> PlainMapping:
    source, target = adapted["source"], adapted["local"]
    meta_classifier = adapted | {
        VERSION_KEY: 2,
        "source": source["meta_classifier"],
        "local": target["meta_classifier"],
        "source_branch_count": len(source["branches"]),
    }
    return _create_stacked_model([*source["branches"], *target["branches"]], meta_classifier)


def _upgrade_pipeline_branches(pipeline: PlainMapping) -> PlainMapping:
    """Store a branch's encoders with its first classifier. A branch without any classifier comes last."""
    old_branches, model = pipeline["branches"], pipeline["learner"]
    fits = [(branch["block_index"] % len(old_branches), branch["classifier"]) for branch in model["branches"]]
    unused_indices = set(range(len(old_branches))) - {index for index, _ in fits}
    fits += [(index, None) for index in sorted(unused_indices)]

    branches, stored_indices = [], set()
    for index, classifier in fits:
        state = classifier
        if index not in stored_indices:
            state = _copy_fields("bag branch", old_branches[index], "encoders", "scales") | {"classifier": classifier}
            stored_indices.add(index)
        branches.append(_create_stored_value("stored branch", index=index, state=state))
    return pipeline | {VERSION_KEY: 4, "branches": branches, "learner": model["meta_classifier"]}


UPGRADES: dict[tuple[str, int], Callable[[PlainMapping], PlainMapping]] = {
    ("stack", 1): _upgrade_stack,
    ("checklist", 1): _upgrade_checklist,
    ("adapted", 1): _upgrade_adapted,
    ("pipeline", 1): lambda pipeline: pipeline | {VERSION_KEY: 2, "training_keys": (None,)},
    ("pipeline", 2): lambda pipeline: pipeline | {VERSION_KEY: 3, "as_in_format_2": True, "bit_depth": None},
    ("pipeline", 3): _upgrade_pipeline_branches,
}
"""The function that upgrades a stored value by one version, by the value's name and version."""


def upgrade_stored_value(mapping: PlainMapping) -> PlainMapping:
    """Upgrade a stored value to its current version, and return any other mapping unchanged.

    The value's fields must already be upgraded.
    """
    while NAME_KEY in mapping and (upgrade := UPGRADES.get((mapping[NAME_KEY], mapping[VERSION_KEY]))):
        mapping = upgrade(mapping)
    return mapping
