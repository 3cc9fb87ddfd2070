"""Decides whether a new version takes the place of the live one."""

from service.store.models import ModelVersion, Promotion
from service.wording import listed


def judge(
    promote: bool | str, needs: list[str], beats_baseline: bool, live: ModelVersion | None
) -> Promotion:
    if promote is False:
        return Promotion(False, "It is not live, as asked.")
    if live is None:
        return Promotion(True, "It is live, since no other version was.")
    if promote == "safe":
        if extra := [name for name in needs if name not in live.needs]:
            reason = f"{live.ref} stays live: its callers may not be sending {listed(extra)}."
            return Promotion(False, reason)
        if not beats_baseline:
            reason = f"{live.ref} stays live: the new version does not beat its baseline."
            return Promotion(False, reason)
    return Promotion(True, f"It is live, in place of {live.ref}.")
