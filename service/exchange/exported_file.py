"""The file that carries a model to another installation: a model file with a card and a digest."""

import copy
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from algorithms.arrays import Array
from algorithms.errors import DamagedModelError
from service.errors import InvalidError, ServiceError
from service.exchange.contents import parts, verify_whole
from service.monitoring.profile import Profile, main_output
from service.store.cards import ModelCard
from service.store.models import ModelVersion, TargetNames
from service.tables.cells import RowCells
from service.tasks import model_file
from service.tasks.model import Model, Options
from service.tasks.onnx_model import OnnxGraph
from service.tasks.request import TrainRequest
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.probabilistic import ProbabilityModel

_MANIFEST, _DIGEST = "manifest", "digest"


class Manifest(BaseModel):
    """What the database knew of an exported version."""

    target: TargetNames
    learns_online: bool
    card: ModelCard
    profile: Profile | None = None
    """The counts in bins that monitoring compares its traffic with."""


def write(model: Model, version: ModelVersion, path: Path, profile: Profile | None = None) -> None:
    """Export a model without its fingerprints, which could confirm a guess at a training row."""
    model = copy.copy(model)
    model.fingerprints = model.row_keys = None
    manifest = Manifest(
        target=version.target,
        learns_online=version.feedback_policy == "learn_online",
        card=version.card,
        profile=profile,
    )
    arrays = model_file.to_arrays(model)
    arrays[_MANIFEST] = np.frombuffer(manifest.model_dump_json().encode(), np.uint8)
    write_arrays(arrays, model.task, path)


def write_arrays(arrays: Mapping[str, Array], task: str, path: Path) -> None:
    """Write the arrays with their digest."""
    model_file.write_arrays({**arrays, _DIGEST: _digest(arrays)}, task, path)


def is_exported(path: Path) -> bool:
    """Say whether a file starts as safetensors does: a length of eight bytes, then JSON."""
    with path.open("rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"'


def read(path: Path) -> tuple[Model, Manifest]:
    """Open a file from outside, or refuse it. Only a job may do so, since kernels run on it."""
    with refusing("The exported model is damaged"):
        version, arrays = model_file.read_arrays(path)
        if _DIGEST not in arrays:
            raise InvalidError(
                "This file is not an exported model: get one from GET /models/{ref}/export."
            )
        if not np.array_equal(arrays[_DIGEST], _digest(arrays)):
            raise DamagedModelError("It has changed since it was exported: export it again.")
        manifest = Manifest.model_validate_json(arrays[_MANIFEST].tobytes())
        for request in (manifest.card.request, manifest.card.submitted):
            TrainRequest.model_validate(request)
        model = model_file.from_arrays(version, arrays)
        verify_whole(model)
        for part in parts(model):
            if isinstance(part, OnnxGraph):
                part.require_self_contained()
        exercise(model)
        if manifest.profile and isinstance(model, FeatureModel):
            encoded = model.encoder.encode(RowCells([model.example()]))
            output = main_output(model, encoded) if manifest.profile.predictions else encoded
            manifest.profile.read(manifest.profile.summarise(model, encoded, {}, output))
    return model, manifest


def exercise(model: Model) -> None:
    """Run what a request would run, so that a fault shows here and not in an API process."""
    model.warm()
    explain = "explain" in model.options and len(model.inputs) <= 100
    outputs = model.predict(RowCells([model.example()]), Options(explain=explain))
    classifies = isinstance(model, ProbabilityModel)
    if classifies and outputs["probabilities"].shape != (1, len(outputs["classes"])):
        raise DamagedModelError("Its probabilities do not match its classes.")


@contextmanager
def refusing(summary: str) -> Iterator[None]:
    """Turn whatever a file from outside makes go wrong into a refusal."""
    try:
        yield
    except (ServiceError, MemoryError):
        raise
    except DamagedModelError as error:
        raise InvalidError(f"{summary}. {error}") from error
    except Exception as error:
        raise InvalidError(f"{summary}: {' '.join(str(error).split())[:400]}") from error


def _digest(arrays: Mapping[str, Array]) -> Array:
    """Hash the arrays, to catch damage on the way. Anyone can compute it: it is no signature."""
    digest = hashlib.sha256()
    for name in sorted(arrays.keys() - {_DIGEST}):
        array = arrays[name]
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return np.frombuffer(digest.digest(), np.uint8)
