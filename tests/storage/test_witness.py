"""Noticing that a store went back in time, and not mistaking anything else for that."""

import contextlib
import os
import shutil
import sqlite3

import pytest

from tests.compat.stored import SECOND
from tests.delivery.rig import Backend, define, exporter, run


def start(rig):
    """Start, and return whether the catalog was told of a restore."""
    rig.start(exporter(backend := Backend(), stored=True, catalog=True))
    return [reason for *_, reason in backend.gaps] == ["a backup was restored"]


def only_the_file(copy, directory):
    shutil.copy(copy / "pipeline.db", directory)


def over_the_directory(copy, directory):
    shutil.copytree(copy, directory, dirs_exist_ok=True)


def in_its_place(copy, directory):
    shutil.rmtree(directory)
    shutil.copytree(copy, directory)


def moved_in(copy, directory):
    shutil.rmtree(directory)
    copy.rename(directory)


def into_a_new_directory(copy, directory):
    shutil.rmtree(directory)
    directory.mkdir()
    only_the_file(copy, directory)


@pytest.fixture
def copy(rig, tmp_path):
    assert not start(rig)
    rig.submit(define(1, "t"))
    rig.stop()
    return shutil.copytree(rig.directory, tmp_path / "copy")


@pytest.mark.parametrize(
    "put_back", [only_the_file, over_the_directory, in_its_place, moved_in, into_a_new_directory]
)
def test_an_older_copy_is_noticed_once_however_it_is_put_back(rig, copy, put_back):
    assert not start(rig)
    rig.submit(define(2, "t"))
    rig.stop()
    put_back(copy, rig.directory)
    assert start(rig)
    restored_ns = rig.store.restored_ns
    start(rig)  # it repeats the gap, which a crash may have lost
    assert rig.store.restored_ns == restored_ns
    assert len(list(rig.directory.glob("changed-*"))) == 1


def test_a_copy_of_a_state_that_has_not_changed_since_is_no_step_back(rig, copy):
    only_the_file(copy, rig.directory)
    assert not start(rig)


def test_a_rename_a_chmod_or_a_crash_before_the_witness_is_renamed_is_none(rig, copy):
    rig.directory = rig.directory.rename(rig.directory.with_name("elsewhere"))
    [witness] = rig.directory.glob("changed-*")
    os.chmod(witness.rename(witness.with_name("changed-1")), 0o660)
    assert not start(rig)


def test_a_backup_that_81127b1_made_is_noticed_and_its_own_store_is_not(rig, tmp_path):
    original = SECOND.restore("store", tmp_path / "original" / "pipeline.db")
    rig.directory.mkdir()
    with (
        contextlib.closing(sqlite3.connect(original)) as source,
        contextlib.closing(sqlite3.connect(rig.directory / "pipeline.db")) as target,
    ):
        source.backup(target)
    assert start(rig)
    rig.stop()
    rig.directory = original.parent
    assert not start(rig)


def test_an_ordinary_exporter_is_sent_no_definition_that_is_unconfirmed(rig, copy):
    in_its_place(copy, rig.directory)
    rig.start(exporter(backend := Backend(), stored=True, uses_definitions=True))
    rig.submit(define(1, "t"), run(2, reads="t"))
    rig.call(rig.service.resend())
    assert backend.got == [1, 2] and not backend.received[1].definitions
    rig.submit(define(3, "t"), run(4, reads="t"))
    rig.call(rig.service.resend())
    assert backend.got[2:] == [3, 4, 3] and backend.received[3].definitions
