"""Events reach the operator's receiver, signed, whatever fails on the way."""

import base64
from datetime import UTC, datetime

import pytest
from sqlalchemy import update
from standardwebhooks import WebhookVerificationError

from service.store import outbox, schema
from service.webhooks import retry_delay, sending_webhooks
from tests.receiver import SECRET
from tests.servers import eventually, fitserve
from tests.service.lines import line, train_line

NEW_SECRET = "whsec_" + base64.b64encode(b"another secret, only for tests").decode()


@pytest.fixture
def installation(installation, receiver):
    return installation | receiver.settings | {"webhook_secret": f"{NEW_SECRET}, {SECRET}"}


def record(store, **data):
    with store.database.write() as connection:
        outbox.record(connection, "drift.detected", data)


def test_an_event_is_retried_under_one_id_and_signed_with_each_secret(store, receiver):
    def hurry():
        with store.database.write() as connection:
            waiting = schema.outbox.c.attempts == len(receiver.posts)
            retries = schema.outbox.c.due_at < schema.Now() + 30  # It is not claimed.
            connection.execute(update(schema.outbox).where(waiting, retries).values(due_at=0))
        return store.outbox.count() == 0

    receiver.statuses = [500, 307]
    record(store, model="café:1")
    with sending_webhooks(store):
        eventually(hurry)
    assert [post.status for post in receiver.posts] == [500, 307, 204]
    assert {post.path for post in receiver.posts} == {"/hook?token=private"}
    assert len({(post.headers["webhook-id"], post.body) for post in receiver.posts}) == 1
    event = (post := receiver.posts[-1]).verified()
    assert event == post.verified(NEW_SECRET)
    assert datetime.fromisoformat(event.pop("timestamp")).tzinfo == UTC
    assert event == {"type": "drift.detected", "data": {"model": "café:1"}}
    with pytest.raises(WebhookVerificationError):
        post._replace(body=post.body.replace(b":1", b":2")).verified()


def test_retries_back_off_up_to_about_an_hour_and_obey_the_receiver():
    for attempts, asked, least in [(1, "", 2), (5, "soon", 32), (1, "90", 90), (5000, "", 3600)]:
        assert least <= retry_delay(attempts, asked) <= 1.2 * least


def test_a_killed_senders_event_is_taken_again_and_old_events_expire(store):
    record(store)
    first, second = store.outbox.claim(-1), store.outbox.claim(600)
    assert (second.id, second.attempts, store.outbox.claim(600)) == (first.id, 2, None)
    with store.database.write() as connection:
        connection.execute(update(schema.outbox).values(created_at=schema.Now() - 73 * 3600))
    record(store)
    store.sweep()
    assert store.outbox.count() == 1


@pytest.mark.slow
def test_jobs_promotions_and_aliases_are_told_even_after_a_restart(start_server, receiver):
    server = start_server(webhook_url=None)
    name = train_line(server, 2)["name"]
    server.upload(line(-2), name)
    held = server.job(f"/models/{name}/retrain")
    server.job(f"/models/{name}/retrain", promote=False)
    params = {"solver": "gradient_descent", "learning_rate": 1e6}
    failed = server.job(f"/models/{name}/retrain", params=params)
    server.put(f"/models/{name}/aliases/live", json={"version": 1, "shadow": 2})
    server.kill()

    receiver.statuses = [503]
    server = start_server(workers=0)
    eventually(lambda: server.metric("fitserve_webhooks_waiting") == 0)
    assert len(receiver.events("job.succeeded", kind="train", name=name)) == 3
    assert receiver.events("job.failed") == [{"job": failed["id"], "kind": "train", "name": name}]
    assert receiver.events("promotion.held") == [
        {"name": name, "version": 2, "job": held["id"], "reason": held["result"]["promotion"]}
    ]
    changes = receiver.events("alias.changed", name=name, alias="live")
    assert {change["number"]: change["after"]["shadow"] for change in changes} == {1: None, 2: 2}
    assert "webhook not delivered" in server.log
    assert "private" not in server.log


@pytest.mark.parametrize("secret", [None, "hunter2"])
def test_a_webhook_without_a_sound_secret_is_refused_at_start(installation, secret):
    refused = fitserve("serve", "--port", 0, **installation | {"webhook_secret": secret})
    assert (refused.returncode, "FITSERVE_WEBHOOK_SECRET" in refused.stderr) == (1, True)
    assert "hunter2" not in refused.stderr
