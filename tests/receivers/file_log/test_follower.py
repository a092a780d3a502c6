"""Tailing and rotation, one poll at a time."""

import glob
import gzip
import json
import os
import shutil

import pytest

from acl_lineage_pipeline.receivers.file_log import _follower, _offsets
from acl_lineage_pipeline.receivers.file_log._config import FileLogConfig
from acl_lineage_pipeline.receivers.file_log._finding import included_files
from acl_lineage_pipeline.records import Invalid
from acl_lineage_pipeline.settings import Limits
from tests.formats.files.support import FACTS, LINES, ROWS, copied_by_duckdb, read
from tests.formats.files.test_forms import FORMS
from tests.support import ROOT


class Logs:
    """A directory, and a follower of it that can be restarted from its stored offsets."""

    def __init__(self, directory):
        self.directory = directory
        self.path = directory / "app.log"
        self.offsets = {}
        self.follower = None

    def follow(self, include="*", exclude=()):
        self.config = FileLogConfig(
            include=(str(self.directory / include),),
            exclude=tuple(str(self.directory / each) for each in exclude),
        )
        self.restart()

    def restart(self):
        if self.follower is not None:
            self.follower.close()
        stored = _offsets.decode(_offsets.encode(self.offsets.values()))
        self.follower = _follower.Follower(self.config, Limits(), stored)

    def append(self, data, name="app.log"):
        with open(self.directory / name, "ab") as file:
            file.write(data if isinstance(data, bytes) else b"".join(data))

    def poll(self):
        outcomes = []
        for batch in self.follower.poll():
            outcomes += batch.outcomes
            self.offsets[batch.offset.id] = batch.offset
        return outcomes

    def rename(self):
        self.path.rename(self.directory / "app.log.1")

    def compress(self):
        (self.directory / "app.log.1.gz").write_bytes(gzip.compress(self.path.read_bytes()))
        self.path.unlink()

    def copy_and_truncate(self):
        shutil.copyfile(self.path, self.directory / "app.log.1")
        os.truncate(self.path, 0)


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    logs = Logs(tmp_path / "logs")
    logs.follow()
    yield logs
    logs.follower.close()


def test_a_line_is_read_once_it_is_whole_and_only_once(logs):
    assert logs.poll() == []
    logs.append(LINES[0] + LINES[1][:100])
    assert logs.poll() == FACTS[:1]
    logs.restart()
    assert logs.poll() == []
    logs.append(LINES[1][100:].rstrip())
    assert logs.poll() == FACTS[1:2]
    logs.append(b"\n" + LINES[2].replace(b'"outputs":[1]', b'"outputs":[9]'))
    assert [problem.place for problem in logs.poll()] == [f"{logs.path}:3"]


@pytest.mark.parametrize("down", [False, True])
@pytest.mark.parametrize("form", [*FORMS, "parquet", "gzipped parquet"])
def test_every_form_is_followed_as_it_is_written(logs, tmp_path, form, down):
    data = FORMS.get(form) or copied_by_duckdb(tmp_path / "f", "FORMAT parquet")
    data = gzip.compress(data) if form == "gzipped parquet" else data
    seen = []
    step = len(data) // 9
    for start in range(0, len(data), step):
        logs.append(data[start : start + step])
        seen += logs.poll()
        if down:
            logs.restart()
    assert seen + logs.poll() == FACTS


def test_a_parquet_file_seen_early_does_not_stand_for_the_next_one(logs, tmp_path):
    first = copied_by_duckdb(tmp_path / "f", "FORMAT parquet", rows=ROWS[:3])
    logs.append(first[:4], "a")
    assert logs.poll() == []
    logs.append(first[4:], "a")
    assert logs.poll() == FACTS[:3]
    for name, rows in (("b", slice(3, 9)), ("a", slice(9, 22))):
        data = copied_by_duckdb(tmp_path / "f", "FORMAT parquet", rows=ROWS[rows])
        (logs.directory / name).write_bytes(data)
        assert logs.poll() == FACTS[rows]


@pytest.mark.parametrize("down", [False, True])
@pytest.mark.parametrize("include", ["app.log", "app.log*"])
@pytest.mark.parametrize("rotate", [Logs.rename, Logs.compress, Logs.copy_and_truncate])
@pytest.mark.parametrize("after", [5, 22], ids=["shorter", "longer"])
def test_rotation_loses_and_repeats_nothing(logs, rotate, include, down, after):
    logs.follow(include)
    logs.append(LINES[:3])
    assert logs.poll() == FACTS[:3]
    logs.append(LINES[3])
    rotate(logs)
    logs.append(LINES[4:after])
    if down:
        logs.restart()
    assert logs.poll() == FACTS[3:after]
    assert logs.poll() == []
    logs.restart()
    assert logs.poll() == []


def test_several_rotations_while_down_are_read_oldest_first(logs):
    logs.append(LINES[:2])
    assert logs.poll() == FACTS[:2]
    logs.append(LINES[2:5])
    logs.path.rename(logs.directory / "app.log.2")
    logs.append(LINES[5:9], "app.log.1")
    logs.append(LINES[9:])
    for age, name in enumerate(("app.log", "app.log.1", "app.log.2")):
        os.utime(logs.directory / name, (0, 4_000_000_000 - age))
    logs.restart()
    assert logs.poll() == FACTS[2:]


def test_a_file_that_came_and_went_while_down_is_read_though_no_glob_has_its_name(logs):
    logs.follow("app.log")
    logs.append(LINES[20], "app.log.3")
    os.utime(logs.directory / "app.log.3", (0, 0))
    logs.append(LINES[:2])
    assert logs.poll() == FACTS[:2]
    logs.append(LINES[2])
    logs.path.rename(logs.directory / "app.log.2")
    for number, name in enumerate(("app.log.1", "app.log", "app.errors.log"), 3):
        logs.append(LINES[number], name)
        os.utime(logs.directory / name, (0, 4_000_000_000 + number))
    for new in (FACTS[2:5], []):
        logs.restart()
        assert logs.poll() + logs.poll() == new


def test_a_replaced_gzip_is_read_again_though_its_own_checksum_hides_the_change(logs):
    def stored(data):
        return gzip.compress(data, compresslevel=0, mtime=0)

    logs.append(stored(FORMS["lines"]))
    assert logs.poll() == FACTS
    before, data = logs.path.stat(), FORMS["lines"].replace(b":16:03", b":16:04")
    while logs.path.stat().st_ctime_ns == before.st_ctime_ns:
        logs.path.write_bytes(stored(data))
    os.utime(logs.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert logs.poll() == read(data)


@pytest.mark.parametrize("down", [False, True])
@pytest.mark.parametrize("how", ["in place", "with its old time", "by a rename", "and longer"])
@pytest.mark.parametrize("form", ["lines", "csv"])
def test_a_file_is_read_again_if_it_is_replaced_with_the_same_ends(logs, form, how, down):
    logs.append(FORMS[form])
    assert logs.poll() == FACTS
    before = logs.path.stat()
    data = FORMS[form].replace(b":16:03", b":16:04")
    assert data != FORMS[form] and (data[:1024], data[-1024:]) == (
        FORMS[form][:1024],
        FORMS[form][-1024:],
    )
    target = logs.directory / "new" if how == "by a rename" else logs.path
    while logs.path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock of files is coarse
        os.utime(logs.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    target.write_bytes(data + b"\n" * (how == "and longer"))
    target.rename(logs.path)
    if how == "with its old time":
        os.utime(logs.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    if down:
        logs.restart()
    assert logs.poll() == read(data) != FACTS
    assert logs.poll() == []


def test_a_file_that_is_only_touched_is_not_read_again(logs):
    logs.append(LINES)
    assert logs.poll() == FACTS
    os.utime(logs.path, (0, 4_000_000_000))
    assert logs.poll() == []


def test_reading_goes_on_from_offsets_of_format_1(logs, monkeypatch):
    monkeypatch.chdir(logs.directory)
    logs.append(LINES[:5], "lines.log")
    logs.append(b"[%b]" % b",".join(line.strip() for line in LINES[5:9]), "array.log")
    stored = _offsets.decode((ROOT / "tests/compat/81127b1/offsets.json").read_bytes())
    logs.offsets = {offset.id: offset for offset in stored}
    logs.restart()
    assert sorted(logs.poll(), key=lambda fact: fact.seq) == FACTS[3:5] + FACTS[7:9]


def test_a_copy_that_is_seen_while_it_is_made_is_not_read_twice(logs):
    logs.append(LINES[:9])
    assert logs.poll() == FACTS[:9]
    logs.append(LINES[9])
    content = logs.path.read_bytes()
    for piece in (b"", content[:700], content[700:5000], content[5000:]):
        logs.append(piece, "app.log.1")
        assert logs.poll() == ([] if piece else FACTS[9:10])
    logs.append(LINES[10])  # between the copy and the truncation
    assert logs.poll() == FACTS[10:11]
    os.truncate(logs.path, 0)
    logs.append(LINES[11])
    assert logs.poll() == FACTS[11:12]


@pytest.mark.parametrize("form", ["lines", "csv"])
def test_a_file_that_is_seen_while_it_is_gzipped_is_not_read_twice(logs, form):
    logs.append(FORMS[form])
    assert logs.poll() == FACTS
    packed = gzip.compress(FORMS[form])
    for piece in (b"", packed[:1000], packed[1000:]):
        logs.append(piece, "app.log.1.gz")
        assert logs.poll() == []
    logs.path.unlink()
    logs.restart()
    assert logs.poll() == []


def test_a_writer_may_go_on_writing_to_a_renamed_file(logs, monkeypatch):
    logs.follow("app.log")
    with open(logs.path, "ab", buffering=0) as writer:
        assert logs.poll() == []
        logs.path.rename(logs.directory / "elsewhere")
        writer.write(LINES[0] + LINES[1][:200])
        assert logs.poll() == FACTS[:1]
    monkeypatch.setattr(_follower, "LINGER_SECONDS", -1)
    assert [type(outcome) for outcome in logs.poll()] == [Invalid]
    assert len(logs.follower) == 0


def test_files_that_begin_alike_are_both_read(logs):
    logs.append(LINES[:5], "a")
    assert logs.poll() == FACTS[:5]
    logs.append([*LINES[:4], *LINES[5:9]], "b")
    assert logs.poll() == FACTS[:4] + FACTS[5:9]


def test_an_older_file_with_the_same_header_is_not_taken_for_a_rotated_one(logs):
    logs.follow("app.log")
    logs.append(FORMS["csv"], "app.log.old")
    os.utime(logs.directory / "app.log.old", (0, 0))
    logs.append(FORMS["csv"].splitlines(True)[0])
    assert logs.poll() == []
    logs.path.unlink()
    logs.restart()
    assert logs.poll() == []


def test_globs_reach_down_and_pass_over_what_is_excluded_or_no_file(logs):
    logs.follow("**/*.log", exclude=["**/skip*"])
    (logs.directory / "sub.log").mkdir()
    os.mkfifo(logs.directory / "pipe.log")
    (logs.directory / "dangling.log").symlink_to("nothing")
    logs.append(LINES[0], "sub.log/a.log")
    (logs.directory / "link.log").symlink_to("sub.log/a.log")
    logs.append(LINES[1], "sub.log/skip.log")
    assert logs.poll() == FACTS[:1]


def test_more_files_than_may_be_open_are_all_followed(logs, monkeypatch):
    monkeypatch.setattr(_follower, "MAX_OPEN_FILES", 3)
    for lines in (slice(0, 11), slice(11, 22)):
        for number, line in enumerate(LINES[lines]):
            logs.append(line, str(number))
        assert sorted(logs.poll(), key=lambda fact: fact.seq) == FACTS[lines]
        assert sum(bool(track.tail) for track in logs.follower._present.values()) == 3


def test_a_file_that_cannot_be_opened_is_reported_and_tried_again(logs, monkeypatch):
    def refuse(_path):  # permissions do not stop root
        raise PermissionError(13, "Permission denied")

    logs.append(LINES[0])
    with monkeypatch.context() as patch:
        patch.setattr(_follower, "GuardedFile", refuse)
        assert logs.poll() == []
    assert logs.follower.errors == {str(logs.path): "Permission denied"}
    assert (logs.poll(), logs.follower.errors) == (FACTS[:1], {})


@pytest.mark.parametrize("include", ["app.log", "app.log*"])
@pytest.mark.parametrize("known", [False, True], ids=["first poll", "later poll"])
def test_a_copy_comes_first_when_the_reader_is_held_up_in_the_file(logs, include, known):
    logs.follow(include)
    lines = [json.dumps(ROWS[7] | {"seq": seq}).encode() + b"\n" for seq in range(2001)]
    logs.append(lines[:1])
    seen = logs.poll() if known else []
    logs.append(lines[1:2000])
    batches = logs.follower.poll()
    seen += next(batches).outcomes
    logs.copy_and_truncate()
    logs.append(lines[2000])
    seen += [outcome for batch in batches for outcome in batch.outcomes] + logs.poll()
    assert [fact.seq for fact in seen] == list(range(2001))


def test_a_copy_comes_first_when_the_reader_is_held_up_in_another_file(logs):
    logs.append(LINES[0], "older.log")
    logs.append(LINES[1:5])
    os.utime(logs.directory / "older.log", (0, 0))
    os.utime(logs.directory, (0, 0))
    batches = logs.follower.poll()
    seen = next(batches).outcomes
    logs.copy_and_truncate()
    logs.append(LINES[5:7])
    seen += [outcome for batch in batches for outcome in batch.outcomes] + logs.poll()
    assert seen == FACTS[:7]


@pytest.mark.parametrize("include", ["app.log", "app.log*"])
def test_a_copy_comes_first_even_with_the_later_time(logs, include):
    logs.follow(include)
    logs.append(LINES[:3])
    logs.poll()
    logs.append(LINES[3])
    logs.copy_and_truncate()
    logs.append(LINES[4])
    os.utime(logs.directory / "app.log.1", (0, 4_000_000_000))
    assert logs.poll() == FACTS[3:5]


def test_each_directory_is_entered_once_whatever_links_to_it(logs):
    logs.follow("**/*.log", exclude=["a/skip.log", "**/b/**/*.tmp.log"])
    (logs.directory / "a/b").mkdir(parents=True)
    for link, target in {"a/up": "..", "a/b/up": "../..", "A": "a", "self": "self"}.items():
        (logs.directory / link).symlink_to(target)
    logs.append(b'{"payload": 1}\n', "a/b/bad.log")
    logs.append(LINES[1], "a/skip.log")
    logs.append(LINES[2], "a/b/x.tmp.log")
    assert [problem.place for problem in logs.poll()] == [f"{logs.directory}/a/b/bad.log:1"]


@pytest.mark.parametrize(
    "pattern", ["**", "**/*.log", "*/**/x.log", "a/**/b/**/*", "a/*", "**/**/x.log", "[[]a]/**"]
)
@pytest.mark.parametrize("relative", [False, True])
def test_without_links_a_pattern_finds_what_glob_finds(tmp_path, monkeypatch, pattern, relative):
    for name in ("x.log", "a/x.log", "a/b/x.log", "a/c/b/d/y", "a/.h/x.log", ".y.log", "[a]/x.log"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    pattern = pattern if relative else f"{glob.escape(str(tmp_path))}/{pattern}"
    found = {file.path for file in included_files(FileLogConfig(include=(pattern,))).values()}
    assert found == set(filter(os.path.isfile, glob.glob(pattern, recursive=True))) != set()
