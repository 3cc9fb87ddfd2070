"""Makes a schedule's time come, so that no test waits for a clock."""

from contextlib import closing

from sqlalchemy import update

from service.settings import Settings
from service.store.schema import schedules
from service.store.store import Store
from tests.servers import eventually


def store_of(server):
    place = {key: server.settings[key] for key in ("home", "database_url")}
    return closing(Store(Settings(**place)))


def make_overdue(store, name):
    """Leave the schedule as if the service had been down since 1970."""
    with store.database.write() as connection:
        overdue = update(schedules).filter_by(name=name).values(next_run_at=0, last_run=None)
        connection.execute(overdue)


def run_schedule(server, name):
    """Have the server run a schedule now, and give its `last_run`."""
    with store_of(server) as store:
        make_overdue(store, name)
    return eventually(lambda: server.get(f"/models/{name}/schedule").json()["last_run"])
