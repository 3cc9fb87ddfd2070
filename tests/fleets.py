"""Generated readings from a fleet of servers, and several kinds of anomaly to plant in them."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

START = datetime(2025, 1, 6)
ROLES = ["web", "cache", "database", "batch"]
SHARES = [0.6, 0.22, 0.15, 0.03]
SYSTEMS = np.array(["debian", "alpine", "debian", "rocky"])
KINDS = ["extreme", "role", "hour", "relation", "combination"]


def fleet(count, first_day=0, kind=None, seed=0):
    """Four weeks of readings. With a `kind`, every row is an anomaly of that kind.

    The `seed` also draws the habits of each role, so each seed is another fleet. The smallest role
    works at night and is the noisiest, and its CPU load does not follow its requests.

    | Kind | What is wrong |
    |---|---|
    | `extreme` | `temperature` is ten deviations too high. |
    | `role` | The readings are those of another role. |
    | `hour` | At the busiest or quietest hours, the readings are those of twelve hours later. |
    | `relation` | `cpu` is usual for the role and hour, but not for these `requests`. |
    | `combination` | A known `system` that this role never runs. |
    """
    habits, rng = np.random.default_rng(seed), np.random.default_rng([seed, first_day, count])
    traffic = habits.permutation([150, 300, 600, 1200]) * habits.uniform(0.85, 1.15, 4)
    memory = habits.permutation([20, 40, 60, 80]) + habits.uniform(-4, 4, 4)
    cost, delay = habits.uniform(25, 40, 4), habits.uniform(5, 60, 4)
    role = rng.choice(4, count, p=SHARES)
    hour = rng.uniform(0, 24, count)
    if kind == "hour":
        hour = rng.choice([2, 14], count) + rng.uniform(-2, 2, count)
    if kind == "relation":
        role %= 3
    day = rng.integers(first_day, first_day + 28, count)
    moments = [START + timedelta(seconds=int(s)) for s in 3600 * (24 * day + hour)]

    acts_as = (role + rng.integers(1, 4, count)) % 4 if kind == "role" else role
    is_batch, noise = acts_as == 3, rng.normal(size=(8, count))
    phase = (hour + 12 * (kind == "hour") + 12 * is_batch - 14) * np.pi / 12
    usual_load = (1 + 0.6 * np.cos(phase)) * np.where(day % 7 < 5, 1, 0.8)
    burst = cpu_burst = np.where(is_batch, noise[0] * 1.5, noise[0])
    if kind == "relation":
        burst = rng.choice([-1, 1], count) * rng.uniform(1, 2, count)
        cpu_burst = -burst
    cpu_burst = np.where(is_batch, noise[7], cpu_burst)
    load = usual_load * np.exp(0.1 * burst)
    return pl.DataFrame(
        {
            "at": moments,
            "role": np.array(ROLES)[role],
            "system": SYSTEMS[np.where(role == 1, 0, 1) if kind == "combination" else role],
            "region": rng.choice(["eu", "us", "asia"], count),
            "requests": traffic[acts_as] * load,
            "cpu": 5 + cost[acts_as] * usual_load * np.exp(0.1 * cpu_burst) + 0.5 * noise[1],
            "network": traffic[acts_as] * load * np.exp(0.05 * noise[2]) / 8,
            "memory": memory[acts_as] + (2 + 2 * is_batch) * noise[3],
            "latency": delay[acts_as] * np.exp(0.3 * noise[4]),
            "temperature": 45 + 2 * (noise[5] + 10 * (kind == "extreme")),
            "disk": 50 + 10 * noise[6],
        }
    )
