"""Decides whether a version may leave the installation, and writes its file."""

from pathlib import Path

from service.errors import ConflictError, InvalidError
from service.exchange import exported_file
from service.exchange.contents import held_rows
from service.exchange.request import Format
from service.feedback.newer_values import with_logged_rows
from service.feedback.overlay import Overlay
from service.monitoring.profiling import stored_profile
from service.serving.resolution import Registry
from service.store import references
from service.store.feedback import FeedbackLog
from service.store.store import Store
from service.tasks import model_file
from service.tasks.forecast.model import ForecastModel
from service.tasks.onnx_model import require_extra
from service.tasks.recommendation.model import RecommendationModel


def export(store: Store, ref: str, exact: str, format: Format, with_rows: bool, to: Path) -> None:
    """Write the version `exact`, with what it has learned online if `ref` is an alias of it."""
    version, is_alias = store.models.get(exact), references.parse(ref).version is None
    served = Registry.read(store, version.name).resolve_version(references.parse(exact), is_alias)
    model = model_file.load(store.blobs.verified(served.served_file))
    if format == "onnx":
        require_extra()
        from service.exchange.onnx_out.models import to_onnx

        to.write_bytes(to_onnx(model))
        return
    if held := held_rows(model):
        log = FeedbackLog(store, version.name)
        if log.users("erasure", model.feedback_end, log.end()):
            raise ConflictError(
                f"A user has been erased since {exact} was trained, and its file may still hold "
                "that user's history: retrain it, and export the new version."
            )
        if not with_rows:
            raise InvalidError(
                f"{exact} cannot answer without {held}. To export it with them, add "
                "`with_rows=true`, and guard the file as you would the dataset."
            )
    if served.has_overlay and isinstance(model, RecommendationModel):
        # No training takes these changes in, so without them a withdrawn item would come back.
        overlay = Overlay(model, FeedbackLog(store, version.name))
        overlay.follow(served.feedback or 0)
        model = overlay.with_item_changes()
    elif served.has_overlay and isinstance(model, ForecastModel):
        log = FeedbackLog(store, version.name)
        model = with_logged_rows(model, log, model.feedback_end, served.feedback or 0)
    exported_file.write(model, version, to, stored_profile(store, version.name, version.version))
