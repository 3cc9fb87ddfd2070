"""Lists the tag, version and keys of every class that a model file may hold.

`python -m tools.stored_classes` rewrites the checked-in listing, and a test compares the two.
"""

from pathlib import Path

from algorithms.stored import CLASSES, stored_keys
from service.tasks.model_file import import_model_classes

LISTING = Path(__file__).parent.parent / "tests" / "tasks" / "stored_classes.txt"


def listing() -> str:
    """Describe each stored class of the product in a paragraph, in the order of their tags."""
    import_model_classes()
    return "\n".join(
        f"{tag}, version {cls.stored_version}\n{' '.join(sorted(stored_keys(cls))) or '-'}\n"
        for tag, cls in sorted(CLASSES.items())
        if cls.__module__.startswith(("algorithms.", "service."))
    )


if __name__ == "__main__":
    LISTING.write_text(listing())
