"""Fills a store with more finished jobs than a test has time to run."""

from sqlalchemy import text


def add_finished_jobs(store, first, last):
    """Add jobs with these numbers. Nearly all have succeeded, and belong to one model."""
    rows = f"""
        WITH RECURSIVE numbers(n) AS
            (SELECT {first} UNION ALL SELECT n + 1 FROM numbers WHERE n < {last})
        INSERT INTO jobs (id, number, kind, status, request, reads, model_name,
                          attempt, crashes, progress, created_at, started_at, finished_at)
        SELECT 'job' || n, n, 'batch', CASE WHEN n < 5 THEN 'failed' ELSE 'succeeded' END,
               '{{}}', '[]', CASE WHEN n < 10 THEN 'rare' ELSE 'busy' END, 1, 0, 1, 1, 2, 3
        FROM numbers
    """
    with store.database.write(unlimited=True) as connection:
        connection.execute(text(rows))
        if not store.database.is_sqlite:
            connection.execute(text("ANALYZE jobs"))  # Autovacuum would do this.
