"""The migration gives 0.1.0's datasets their owners, and closes those that are in doubt."""

import shutil
from contextlib import closing

from service.settings import Settings
from service.store.store import Store


def test_a_limited_key_keeps_only_the_datasets_that_are_surely_its_models(release, tmp_path):
    shutil.copytree(release / "home", tmp_path / "home")
    with closing(Store(Settings(home=tmp_path / "home"), migrate=True)) as store:

        def usable(model):
            return store.owners.usable([model], store.datasets.names())

        assert {"churn-feedback", "churn-eu-extra", "scored"} <= set(store.datasets.names())
        assert usable("churn") == {"churn"}
        assert usable("churn-eu") == {"churn-eu"}
        store.owners.grant("customers", "churn")
        assert usable("churn") == {"churn", "customers", "churn-feedback"}
