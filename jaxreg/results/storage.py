"""The saved model: a NumPy .npz archive of a JSON header and plain arrays, with no pickle."""

import io
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxreg.data.drafts import draft_of
from jaxreg.data.features import Features
from jaxreg.objective.links import LINKS
from jaxreg.results.model import Model
from jaxreg.results.precision import Precision

FORMAT = "jaxreg model"
VERSION = 1
PLAIN_FIELDS = ("link", "loss", "penalty", "uses_offset", "offset_name")


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write `model` at exactly `path`. A failure leaves whatever was there before."""
    header = {
        "format": FORMAT,
        "version": VERSION,
        "features": model.features.to_dict(),
        "has_classes": model.classes is not None,  # damage can hide an entry of the archive
        "target_names": model.target_names,
        **{name: getattr(model, name) for name in PLAIN_FIELDS},
    }
    arrays: dict[str, Any] = {"header": json.dumps(header), "theta": model.theta, "lam": model.lam}
    if model.classes is not None:
        arrays["classes"] = _without_objects(model.classes)
    if model.precision:
        arrays |= model.precision._asdict()
    with draft_of(Path(path)) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **arrays)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` or `Sweep.save` wrote."""
    content = io.BytesIO(Path(path).read_bytes())
    try:
        with np.load(content, allow_pickle=False) as archive:
            header = json.loads(archive["header"].item())
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if header["version"] <= VERSION:
                return _build(header, dict(archive))
    except Exception as error:  # zipfile, zlib, NumPy and json each fail in several ways
        raise ValueError(f"{path} is damaged, or is not a saved jaxreg model") from error
    raise ValueError(
        f"{path} has format version {header['version']}, but this jaxreg reads up to "
        f"version {VERSION}: upgrade jaxreg"
    )


def _without_objects(classes: np.ndarray) -> np.ndarray:
    plain = np.array(classes.tolist()) if classes.dtype.kind in "OT" else classes
    if plain.dtype == object:
        raise ValueError(
            f"cannot save labels of type {type(classes[0]).__name__}: "
            "fit on labels that are text, numbers or booleans"
        )
    return plain


def _build(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Model:
    sizes = [arrays[name] for name in Precision._fields if name in arrays]
    model = Model(
        precision=Precision(*sizes) if sizes else None,
        features=Features.from_dict(header["features"]),
        theta=arrays["theta"].astype(np.float64),
        lam=arrays["lam"][()],
        classes=arrays["classes"] if header["has_classes"] else None,
        target_names=header["target_names"] and tuple(header["target_names"]),
        **{name: header[name] for name in PLAIN_FIELDS},
    )
    n_classes = {"softmax": model.theta.shape[1:2], "logit": (2,)}.get(model.link)
    if (
        model.link not in LINKS
        or len(model.coef) != len(model.feature_names)
        or not np.isfinite(model.theta).all()
        or (model.classes is not None and model.classes.shape != n_classes)
    ):
        raise ValueError("its link, features, classes and coefficients do not agree")
    return model
