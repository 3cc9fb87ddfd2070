"""Backups of damaged and changing installations, and archives that are not as they should be."""

import io
import tarfile
from contextlib import closing

import pytest

from service.errors import InvalidError
from service.settings import Settings
from service.store import transfer
from service.store.blobs import Blobs, DamagedBlobError
from service.store.store import Store
from tests.servers import fitserve
from tests.service.stored_tables import add_dataset, flip_a_bit, rows_of


@pytest.fixture
def elsewhere(tmp_path):
    return Settings(home=tmp_path / "restored", database_url=None)


def test_a_backup_saves_what_is_sound_and_names_what_is_not(
    store, installation, elsewhere, tmp_path
):
    add_dataset(store, "d", [1])
    flipped = add_dataset(store, "d", [2], append=True)
    add_dataset(store, "d", [3], append=True)
    gone = add_dataset(store, "e", [4])
    add_dataset(store, "e", [5])
    add_dataset(store, "e", [6], append=True)
    flip_a_bit(store.blobs.path(flipped.blob))
    store.blobs.path(gone.blob).unlink()

    saved = fitserve("backup", tmp_path / "backup.tar", **installation)
    assert (saved.returncode, "4 files" in saved.stdout) == (3, True)
    assert "is damaged. It belongs to dataset d:2, dataset d:3." in saved.stderr
    assert "is missing. It belongs to dataset e:1." in saved.stderr

    report = transfer.restore(tmp_path / "backup.tar", elsewhere)
    assert (report.files, len(report.faults)) == (4, 2)
    with closing(Store(elsewhere)) as restored:
        assert (rows_of(restored, "d:1"), rows_of(restored, "e")) == ([1], [5, 6])
        with pytest.raises(DamagedBlobError, match="missing"):
            rows_of(restored, "d:3")


def test_a_version_deleted_during_a_backup_is_no_fault(store, elsewhere, tmp_path, monkeypatch):
    add_dataset(store, "d", [1])
    verified = Blobs.verified

    def after_a_change(blobs, blob):
        monkeypatch.undo()
        add_dataset(store, "d", [2])
        store.datasets.delete("d:1", everything=False)
        return verified(blobs, blob)

    monkeypatch.setattr(Blobs, "verified", after_a_change)
    assert transfer.backup(store.settings, tmp_path / "backup.tar") == transfer.TransferReport(
        1, []
    )
    assert transfer.restore(tmp_path / "backup.tar", elsewhere) == transfer.TransferReport(1, [])
    with closing(Store(elsewhere)) as restored:
        assert rows_of(restored, "d") == [2]


def test_an_archive_that_was_cut_short_is_refused(store, elsewhere, tmp_path):
    add_dataset(store)
    transfer.backup(store.settings, archive := tmp_path / "backup.tar")
    content = archive.read_bytes()
    for size in (0, 700, len(content) // 2):
        (tmp_path / "cut.tar").write_bytes(content[:size])
        with pytest.raises(InvalidError, match="not a whole backup"):
            transfer.restore(tmp_path / "cut.tar", elsewhere)
    assert transfer.restore(archive, elsewhere).files == 1


def test_a_restore_writes_nothing_outside_its_folder(store, elsewhere, tmp_path):
    transfer.backup(store.settings, archive := tmp_path / "backup.tar")
    with tarfile.open(archive, "a") as tar:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        tar.addfile(link)
        for name in ("../../outside", str(tmp_path / "outside"), "link/outside"):
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    transfer.restore(archive, elsewhere)
    assert not list(tmp_path.rglob("outside"))
