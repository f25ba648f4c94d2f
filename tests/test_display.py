"""Frames are what a player shows, in geometry and in colour."""

import json
import os
import struct
from itertools import product

import numpy as np
import pytest
from support import ffmpeg, invoke, write_video

from vidcap.data import workers
from vidcap.data.video import Clip, Fit, read_frames
from vidcap.errors import ClipError

RED = (225, 50, 45)
SOURCE = ["-f", "lavfi", "-i", "color=0xE1322D:s=96x96:r=10:d=0.2,format=gbrp"]


def first_frame(path, *fit):
    return next(read_frames(path, *fit)).astype(int)


@pytest.mark.parametrize(("swapped", "x", "y"), list(product([False, True], [1, -1], [1, -1])))
def test_each_display_matrix_gives_ffmpegs_picture(tmp_path, swapped, x, y):
    data = (path := write_video(tmp_path / "clip.mp4", 2, first=77)).read_bytes()
    a, b, c, d = (each << 16 for each in ((0, x, y, 0) if swapped else (x, 0, 0, y)))
    at = data.rindex(b"tkhd") + 44
    path.write_bytes(data[:at] + struct.pack(">9i", a, b, 0, c, d, 0, 0, 0, 1 << 30) + data[at + 36 :])
    ours, theirs = first_frame(path), first_frame(ffmpeg("-i", path, "-frames:v", 1, tmp_path / "shown.png"))
    assert ours.shape == theirs.shape and abs(ours - theirs).mean() < 3


@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084", "bt709"])
def test_hdr_and_wide_gamut_keep_their_colours(tmp_path, transfer):
    encode = f"zscale=tin=bt709:pin=bt709:min=gbr:rin=pc:t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl=203"
    tags = ["-colorspace", "bt2020nc", "-color_primaries", "bt2020", "-color_trc", transfer]
    path = ffmpeg(*SOURCE, "-vf", f"{encode},format=yuv420p10le", "-crf", 1, *tags, tmp_path / "clip.mp4")
    assert first_frame(path)[48, 48] == pytest.approx(RED, abs=5)


@pytest.mark.parametrize("decoder", ["pyav", "decord"])
@pytest.mark.parametrize(("size", "matrix"), [("1280:720", "bt709"), ("720:576", "bt601")])
def test_untagged_hd_is_bt709_and_untagged_sd_is_bt601(tmp_path, decoder, size, matrix):
    if decoder == "decord" and os.uname().machine != "x86_64":
        pytest.skip("decord has no wheel for this platform")
    convert = f"scale={size}:out_color_matrix={matrix},format=yuv420p,setparams=colorspace=unknown"
    path = ffmpeg(*SOURCE, "-vf", convert, tmp_path / "clip.mp4")
    ((frame, *_),) = map(list, workers.streams(read_frames, [Clip(path, decoder)]))
    assert frame[48, 48].tolist() == pytest.approx(RED, abs=4)


def test_interlaced_video_shows_no_comb(tmp_path):
    moving = "color=black:s=640x480:r=50:d=0.16[b];color=white:s=100x300:r=50[w];"
    moving += "[b][w]overlay=x=100+n*40:y=90:shortest=1"
    source = ["-f", "lavfi", "-i", f"{moving},tinterlace=interleave_top,setfield=tff"]
    path = ffmpeg(*source, "-flags", "+ilme+ildct", "-pix_fmt", "yuv420p", tmp_path / "clip.ts")
    for fit, shape in ((Fit(), (480, 640, 3)), (Fit(scale=120), (120, 160, 3))):
        for frame in read_frames(path, fit):
            middle = frame[len(frame) // 3 : 2 * len(frame) // 3].astype(int)
            assert frame.shape == shape and middle.max() > 240 and abs(np.diff(middle, axis=0)).max() < 20


@pytest.mark.parametrize(
    ("matrix", "name"), [("ycgco", "YCgCo"), ("bt2020c", "constant luminance"), ("ictcp", "ICtCp")]
)
def test_an_unsupported_colour_matrix_is_named(tmp_path, matrix, name):
    path = ffmpeg(*SOURCE, "-pix_fmt", "yuv420p", "-colorspace", matrix, tmp_path / "clip.mkv")
    with pytest.raises(ClipError, match=f"its colour matrix, .*{name}"):
        first_frame(path)


def test_every_file_and_folder_is_read_or_listed(tiny_run, tmp_path, monkeypatch):
    kinds = {"ogg": "ogg", "h264": "h264", "f4v": "f4v", "3g2": "3g2", "qt": "mov", "m2v": "mpeg2video"}
    for suffix, container in kinds.items():
        codec = ["-c:v", "libx264"] if suffix == "3g2" else []
        ffmpeg(*SOURCE, "-r", 25, "-pix_fmt", "yuv420p", *codec, "-f", container, tmp_path / f"clip.{suffix}")
    (tmp_path / "odd.xyz").touch()
    (locked := tmp_path / "locked").mkdir()
    scan = os.scandir

    def refusing(path):  # root may read any folder, whatever its mode
        if str(path) == str(locked):
            raise PermissionError(13, "Permission denied", str(path))
        return scan(path)

    monkeypatch.setattr(os, "scandir", refusing)
    result = invoke("caption", tmp_path, "--workspace", tiny_run.workspace, "--json", status=1)
    rows = json.loads(result.stdout)
    assert {row["video"].rpartition(".")[2] for row in rows if "caption" in row} == set(kinds)
    assert [row["video"] for row in rows if "error" in row] == [str(locked)] and "odd.xyz" in result.stderr
