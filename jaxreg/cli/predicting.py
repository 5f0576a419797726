"""The command `predict`."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from jaxreg.cli.output import check_outputs, print_json, write_table
from jaxreg.data.files import FileFrame
from jaxreg.data.frame import AbstractFrame
from jaxreg.results.model import Model
from jaxreg.results.storage import load


def run_predict(
    model_path: Path,
    file: Path,
    *,
    output: Path | None,
    keep: list[str],
    offset: str | None,
    unseen: str | None,
    decimal: str | None,
    encoding: str,
    as_json: bool,
) -> None:
    if output and as_json:
        raise ValueError("--json prints to standard output, so it does not go with --output")
    check_outputs([model_path, file], data=output)
    model = load(model_path)
    features = replace(model.features, unseen=unseen or model.features.unseen)
    model = replace(model, features=features)
    offset = offset or model.offset_name

    numbers = [offset] if offset else []
    X = features.open(file, numbers=numbers, keep=keep, decimal=decimal, encoding=encoding)
    predictions = _predictions(model, X, offset)
    if clashes := set(keep) & set(predictions):
        raise ValueError(f"cannot --keep {min(clashes)!r}: a column of predictions has that name")
    table = {name: cast(FileFrame, X).written(name) for name in keep}
    numbers += [name for j, name in enumerate(features.column_names) if j not in features.levels]
    table |= {name: table[name].typed_if_exact() for name in table.keys() & numbers}
    if as_json:
        print_json(table | predictions)
    else:
        write_table(table | predictions, output)


def _predictions(model: Model, X: AbstractFrame, offset: str | None) -> dict[str, np.ndarray]:
    """For each target, the prediction and then each class's probability."""
    suffixes = [f"_{target}" for target in model.target_labels] if model.many_targets else [""]
    predicted = model.predict(X, offset=offset).reshape(len(X), len(suffixes))
    classes = [] if model.classes is None else model.classes.tolist()
    if classes:
        probabilities = model.predict_proba(X, offset=offset).reshape(len(X), len(classes), -1)
    columns = {}
    for target, suffix in enumerate(suffixes):
        columns[f"prediction{suffix}"] = predicted[:, target]
        for position, label in enumerate(classes):
            columns[f"probability{suffix}_{label}"] = probabilities[:, position, target]
    return columns
