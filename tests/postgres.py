"""Databases on a real Postgres server."""

import os
import uuid
from contextlib import contextmanager

import psycopg
from sqlalchemy import make_url

SERVER = os.environ.get("FITSERVE_TEST_POSTGRES")


@contextmanager
def fresh_database(server=SERVER):
    """The URL of an empty database; None, which means SQLite, if there is no server."""
    if not server:
        yield None
        return
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    try:
        yield make_url(server).set(database=name).render_as_string(hide_password=False)
    finally:
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
