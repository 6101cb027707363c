"""A file's name may hold anything but a slash. It stays text wherever torchvid writes it."""

import logging
import os
import pickle
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch._utils import ExceptionWrapper
from videos import write_video

import torchvid as tv
from torchvid.annotations import AnnotationError, copy_annotations
from torchvid.annotations.copying import written_videos
from torchvid.errors import StorageError

HOSTILE = os.fsdecode(b"caf\xc3\xa9\n\x1b[2J\xff.mp4")
SHOWN = r"café\n\x1b[2J\udcff.mp4"


def test_errors_show_escapes_and_keep_the_name():
    with pytest.raises(tv.VideoError) as raised:
        tv.probe(HOSTILE)
    assert str(raised.value).startswith(f"{SHOWN}: ")
    assert pickle.loads(pickle.dumps(raised.value)).source == HOSTILE
    assert str(StorageError(f"{HOSTILE}: no answer")) == f"{SHOWN}: no answer"


@pytest.mark.parametrize("error", [tv.VideoError(HOSTILE, "bad"), StorageError(f"{HOSTILE}: bad")], ids=["video", "io"])
def test_a_workers_traceback_keeps_its_lines(error):
    try:
        raise error
    except type(error):
        wrapper = ExceptionWrapper()
    with pytest.raises(type(error)) as raised:
        wrapper.reraise()
    assert str(raised.value).splitlines()[-1].endswith(f"Error: {SHOWN}: bad")
    assert len(str(raised.value).splitlines()) > 3


def test_a_log_line_stays_one_line(caplog):
    logging.getLogger("torchvid").warning("%s: trying again", f"100%s {HOSTILE}")
    assert caplog.messages == [f"100%s {SHOWN}: trying again"]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.text(" \t\n\r\x1b\x85\u2028\ufeff\udcff\"',;|#./a0é", max_size=6))
@example("\ufeff")
@example('"a.b" ')
def test_a_list_holds_a_name_or_refuses_it_by_name(tmp_path_factory, stem):
    folder, name = tmp_path_factory.mktemp("list"), f"{stem}.mp4"
    (folder / "old.txt").write_text("a.mp4 0\nb.mp4 1\n")
    try:
        copy_annotations(folder / "old.txt", folder / "new.txt", lambda row, video: video if row else name)
    except AnnotationError as error:
        assert repr(name) in str(error)
        assert set(stem) & set('\n\r\udcff"')
        assert not (folder / "new.txt").exists()
    else:
        assert written_videos(folder / "new.txt") == [name, "b.mp4"]


@pytest.mark.parametrize("name", ["a\nb.mp4", "a\\b.mp4", "a\udcff.mp4"])
def test_check_and_prepare_refuse_a_name_that_their_list_cannot_hold(tmp_path, name):
    write_video(tmp_path / "data" / name, 1)
    with pytest.raises(AnnotationError, match=re.escape(repr(f"data/{name}"))):
        tv.check(tmp_path / "data", write_list=tmp_path / "good.txt")
    # Names in the target start above the list's folder, so they hold that folder's name.
    write_video(tmp_path / "outside.mp4", 1)
    listing = write_video(tmp_path / name / "inside.mp4", 1).with_name("all.txt")
    listing.write_text("inside.mp4 0\n../outside.mp4 1\n")
    with pytest.raises(AnnotationError, match=re.escape(repr(f"{name}/inside.mp4"))):
        tv.prepare(listing, tmp_path / "target")
    assert sorted(os.listdir(tmp_path)) == sorted(["data", "outside.mp4", name])


def test_a_folders_list_leads_back_to_awkward_names(tmp_path):
    for name in (" a.mp4", "# b.mp4", "\x1b[2J.mp4", 'c "d".mp4', "e.mp4 1.mp4", "f,g;h\t.mp4", "i\u2028.mp4"):
        write_video(tmp_path / name, 1)
    tv.check(tmp_path, write_list=tmp_path / "good.txt")
    assert list(tv.read_list(tmp_path / "good.txt")) == list(tv.read_folder(tmp_path))
