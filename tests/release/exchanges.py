"""Sending a recorded request, and comparing its answer with the recorded one."""

import math

# Networks and factor models compute in single precision, whose last digits depend on the CPU.
_RELATIVE_TOLERANCE = 1e-5
_ABSOLUTE_TOLERANCE = 1e-6


def ask(server, keys, request):
    """Send a request with the key that it names, and give the status and the answer.

    What is not expected to repeat is left out: the wording of an error, and the id and times of a
    job that the request starts.
    """
    message = server.build_request(request["method"], request["path"], json=request["body"])
    message.headers.pop("authorization", None)
    if request["key"]:
        message.headers["authorization"] = f"Bearer {keys[request['key']]}"
    response = server.send(message)
    if response.is_error:
        return response.status_code, response.text
    if "json" not in response.headers["content-type"]:
        return response.status_code, response.text.splitlines()
    answer = response.json()
    if "wait=" in request["path"]:
        answer = {field: answer[field] for field in ("status", "result", "error")}
    return response.status_code, answer


def differences(found, recorded, place="answer"):
    """Yield a line for each place where `found` departs from `recorded`.

    An object may have gained fields. Warnings may be reworded or added to, but not all be lost.
    """
    if place.endswith(".warnings"):
        if recorded and not found:
            yield f"{place} is empty, but was {recorded!r:.200}"
    elif isinstance(recorded, dict) and isinstance(found, dict):
        if "learns_online" in recorded:
            # The release said so of every model that could, and not only of those that asked to.
            asked = recorded["request"].get("online", False) or recorded["task"] == "policy"
            recorded = recorded | {"learns_online": recorded["learns_online"] and asked}
        for name, value in recorded.items():
            if name in found:
                yield from differences(found[name], value, f"{place}.{name}")
            else:
                yield f"{place}.{name} is missing"
    elif isinstance(recorded, list) and isinstance(found, list) and len(found) == len(recorded):
        for index, pair in enumerate(zip(found, recorded, strict=True)):
            yield from differences(*pair, f"{place}[{index}]")
    elif not _same_value(found, recorded):
        yield f"{place} is {found!r:.200}, but was {recorded!r:.200}"


def _same_value(found, recorded):
    if type(found) is not type(recorded):
        return False
    if isinstance(recorded, float):
        return math.isclose(
            found, recorded, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE
        )
    return found == recorded
