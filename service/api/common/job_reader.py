"""Reads all the jobs that callers are waiting for in one query, however many callers there are."""

import asyncio

from service.store.jobs import Job, Jobs


class JobReader:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._wanted: set[str] = set()
        self._reading: asyncio.Task[dict[str, Job]]

    async def get(self, job_id: str) -> Job:
        """Read a job, together with the others that are asked for in this turn of the loop."""
        if not self._wanted:
            self._reading = asyncio.create_task(self._read())
        self._wanted.add(job_id)
        found = await asyncio.shield(self._reading)
        return found.get(job_id) or await asyncio.to_thread(self._jobs.get, job_id)

    async def _read(self) -> dict[str, Job]:
        wanted, self._wanted = self._wanted, set()
        return await asyncio.to_thread(self._jobs.find, wanted)
