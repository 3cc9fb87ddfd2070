"""Results of slow peers, which are kept and used again for as long as the rows are the same.

Delete `benchmarks/.peers/saved` to measure the peers afresh, as is needed after changing one.
"""

import hashlib
import json

from benchmarks import environments

FOLDER = environments.FOLDER / "saved"


def saved(name, tables, measure):
    """Return the JSON value that `measure()` gave for these tables, calling it if there is none."""
    digest = hashlib.sha256("".join(table.write_csv() for table in tables).encode()).hexdigest()
    if not (path := FOLDER / f"{name}.{digest[:12]}.json").exists():
        text = json.dumps(measure())
        FOLDER.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return json.loads(path.read_text())
