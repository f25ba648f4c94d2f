import shutil
import subprocess
import sys
from importlib.util import find_spec
from itertools import product

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ffmpeg, frame_number, write_video

from vidcap.data import limits, pyav_reader, workers
from vidcap.data.pyav_reader import PyAVReader
from vidcap.data.video import Clip, Fit, Sampling, check, read_frames, sample_frames, sample_together, spans
from vidcap.errors import ClipError

KINDS = {
    "h264.mp4": "libx264",
    "h264.mkv": "libx264",
    "hevc.mp4": "libx265",
    "vp8.webm": "libvpx",
    "vp9.webm": "libvpx-vp9",
    "h264.ts": "libx264",
    "h264.avi": "libx264",
    "mpeg4.avi": "mpeg4",
    "mjpeg.avi": "mjpeg",
    "anim.gif": "gif",
}
needs_decord = pytest.mark.skipif(not find_spec("decord"), reason="decord has no wheel for this platform")


def numbers(frames):
    return [frame_number(frame) for frame in frames]


def in_worker(clip):
    """decord must stay out of a process that has torch."""
    (stream,) = [list(stream) for stream in workers.streams(read_frames, [clip])]
    return stream


@pytest.mark.parametrize("name", KINDS)
def test_every_frame_comes_once_and_in_order(tmp_path, name):
    clip = Clip(write_video(tmp_path / name, codec=KINDS[name]))
    assert numbers(read_frames(clip)) == list(range(30))
    assert numbers(sample_frames(clip, Fit(), 4)) == [3, 11, 18, 26]
    assert numbers(sample_frames(clip, Fit(), fps=1)) == [5, 15, 25]


@needs_decord
@pytest.mark.parametrize("name", KINDS)
def test_decord_is_right_or_refuses_by_name(tmp_path, name):
    clip = Clip(write_video(tmp_path / name, codec=KINDS[name]), "decord")
    if name.endswith((".mp4", ".mkv", ".webm")):
        assert numbers(in_worker(clip)) == list(range(30))
    else:
        with pytest.raises(ClipError, match=r"decord does not read \w+ in (mpegts|avi|gif)"):
            in_worker(clip)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_clip_comes_upright(tmp_path, turns):
    frames = list(read_frames(write_video(tmp_path / "turned.mp4", 3, turns=turns)))
    assert frames[0].shape == (96, 128, 3) and frames[0][5, 5, 0] > 200
    assert numbers(frames) == [0, 1, 2]


@pytest.mark.parametrize("name", ["vfr.mp4", "vfr.mkv"])
def test_sampling_goes_by_time_not_by_index(tmp_path, name):
    times = [number / 10 for number in range(10)] + [1.0, 2.0, 3.0, 3.9]
    assert numbers(sample_frames(Clip(write_video(tmp_path / name, times=times)), Fit(), 4)) == [5, 10, 11, 12]


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "h264.ts", "mpeg4.avi"])
@pytest.mark.parametrize("key_every", [25, 400])
def test_seeking_in_a_long_clip_gives_the_frames_of_reading_it_all(tmp_path, name, key_every):
    path = write_video(tmp_path / name, 1200, KINDS[name], size=(64, 32), key_every=key_every)
    assert numbers(sample_frames(Clip(path), Fit(), 3)) == [200, 600, 1000]
    parts = spans(path, 120, 50)
    assert [numbers(read_frames(part)) for part in parts] == [[*range(500)], [*range(500, 1000)], [*range(1000, 1200)]]


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "vp9.webm", "mjpeg.avi"])
def test_a_half_finished_download_is_cut_short(tmp_path, name):
    options = {"movflags": "faststart"} if name.endswith("mp4") else {}
    path = write_video(tmp_path / name, 900, KINDS[name], size=(64, 32), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 10])
    for read in (check, lambda clip: list(sample_frames(clip, Fit(), 2))):
        with pytest.raises(ClipError, match="cut short"):
            read(Clip(path))


def test_a_playlist_cannot_make_the_decoder_read_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "secret.ts")
    playlists = {
        "list.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{tmp_path}/secret.ts\n#EXT-X-ENDLIST\n",
        "concat.mp4": "ffconcat version 1.0\nfile secret.ts\n",
    }
    for name, text in playlists.items():
        (tmp_path / name).write_text(text)
        with pytest.raises(ClipError, match="not a video"):
            check(Clip(tmp_path / name))


@pytest.mark.parametrize("name", ["tagged.mkv", "tagged.avi", "tagged.mp4"])
def test_tags_that_are_not_utf8_do_not_matter(tmp_path, name):
    path = write_video(tmp_path / name, 3)
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe9\xff\xfe"))
    assert numbers(read_frames(path)) == [0, 1, 2]


def test_a_still_picture_is_a_clip_of_one_frame(tmp_path):
    import cv2
    from support import numbered_frame

    for name in ("still.png", "still.jpg"):
        cv2.imwrite(str(tmp_path / name), numbered_frame(9)[:, :, ::-1])
        assert numbers(sample_frames(Clip(tmp_path / name), Fit(), 2)) == [9, 9]


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [("MAX_SIDE", 100, "pixels a side"), ("MAX_SECONDS", 2, "hours"), ("MAX_VIDEO_BYTES", 100, "GiB")],
)
def test_a_clip_past_a_limit_is_refused_before_a_frame_is_decoded(tmp_path, monkeypatch, limit, value, cause):
    path = write_video(tmp_path / "clip.mp4")
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(ClipError, match=f"past the limit of .* {cause}"):
        next(read_frames(path))


def test_memory_does_not_grow_with_length(tmp_path):
    script = (
        "import sys; from vidcap.data.video import read_frames\n"
        "sum(1 for _ in read_frames(sys.argv[1]))\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    clips = [write_video(tmp_path / f"{frames}.avi", frames, "mpeg4", size=(640, 368)) for frames in (20, 400)]
    short, long = (int(subprocess.check_output([sys.executable, "-c", script, clip])) for clip in clips)
    assert long - short < 30_000  # kB; the frames alone would take 280,000


@pytest.fixture(scope="module")
def everyday(shared, tmp_path_factory):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    folder = tmp_path_factory.mktemp("everyday")
    subprocess.run(["bash", shared / "make_videos.sh", folder], check=True)
    return folder


def source_frames(name):
    special = {"cut_copy.mp4": range(21, 90), "vfr.mp4": [*range(30), *range(30, 90, 6)], "anim.gif": range(1, 90, 3)}
    return list(special.get(name, range({"frames1.mp4": 1, "frames10.mp4": 10, "uhd_4k.mp4": 4}.get(name, 90))))


@pytest.mark.parametrize("decoder", ["pyav", pytest.param("decord", marks=needs_decord)])
def test_everyday_files_give_the_frames_that_a_player_shows(everyday, decoder):
    paths = [path for path in everyday.iterdir() if not path.name.startswith("bad_")]
    read = 0
    for path, stream in zip(paths, workers.streams(read_frames, [Clip(path, decoder) for path in paths]), strict=True):
        try:
            frames = list(stream)
        except ClipError as error:
            assert decoder == "decord" and "decord does not read" in str(error), path.name
            continue
        read += 1
        height, width, _ = frames[0].shape
        cells = np.array([frame[height * 11 // 12, width // 16 :: width // 8][:8].mean(axis=1) for frame in frames])
        assert ((cells > 128) @ 2 ** np.arange(8)).tolist() == source_frames(path.name), path.name
        if path.name != "grey.mp4":
            assert (frames[0][3, 3].argmax(), frames[0][3, -4].argmax()) == (0, 2), path.name
        if path.name.startswith(("rot", "anamorphic")):
            assert (width, height) == ((120, 162) if path.name.startswith("rot") else (160, 120))
    assert len(paths) == 29 and read == (29 if decoder == "pyav" else 15)


def test_everyday_files_get_a_caption_and_broken_ones_their_cause(everyday, tiny_run, tmp_path):
    from support import invoke_json, write_csv

    causes = {
        "bad_empty": "empty",
        "bad_html": "web page",
        "bad_audio_only": "no video stream",
        "bad_audio_with_cover": "no video stream",
        "bad_truncated": "cut short",
        "bad_truncated_faststart": "cut short",
        "bad_truncated_no_moov": "cut short",
    }
    rows = invoke_json("caption", everyday, "--workspace", tiny_run.workspace, status=1)
    assert sum(bool(row.get("caption")) for row in rows) == 29
    errors = {row["video"].rpartition("/")[2].partition(".")[0]: row["error"] for row in rows if "error" in row}

    names = sorted(path.name for path in everyday.iterdir())
    videos = shutil.copytree(everyday, tmp_path / "videos")
    write_video(videos / "other.mp4")  # the everyday files are copies of each other, so none can be held out
    captions = write_csv(
        tmp_path / "c.csv", [("other", "val", "a test"), *((name, "train", "a test") for name in names)]
    )
    options = ["--videos", videos, "--captions", captions, "--workspace", tmp_path / "ws"]
    report = invoke_json("validate", *options, status=1)
    assert (report["clips"], len(report["excluded"])) == (30, 7)
    for found in (errors, {clip["id"].partition(".")[0]: clip["reason"] for clip in report["excluded"]}):
        assert found.keys() == causes.keys() and all(causes[name] in found[name] for name in causes)


def decoded_while_sampling(monkeypatch, path, count, skipping):
    """The sampled frames, and how many were decoded to get them."""
    decode, decoded = PyAVReader._decode, []
    with monkeypatch.context() as patch:
        patch.setattr(PyAVReader, "_decode", lambda *given: (decoded.append(1) or each for each in decode(*given)))
        if not skipping:
            patch.setattr(pyav_reader, "_EXACT_TIMES", ())
            patch.setattr(pyav_reader, "_SEEK_MARGINS", {})
        return np.stack(list(sample_frames(Clip(path), Fit(), count))), len(decoded)


@pytest.mark.parametrize(
    ("name", "options", "most"),
    [
        ("short_groups.mp4", "-g 12", 0.4),
        ("one_group.mp4", "-g 999 -x264-params b-adapt=0", 0.7),
        ("open_groups.mkv", "-x264-params keyint=20:open-gop=1:b-adapt=0", 0.5),
        ("refreshing.mp4", "-x264-params keyint=20:intra-refresh=1", 2),
        ("interlaced.mov", "-g 15 -flags +ildct+ilme", 0.5),
        ("uneven.mp4", "-g 10 -vf select='lt(mod(n,40),25)' -fps_mode vfr", 0.6),
        ("hevc.mp4", "-c:v libx265 -x265-params keyint=20:log-level=none:temporal-layers=1", 0.6),
        ("vp9.webm", "-c:v libvpx-vp9 -g 20 -cpu-used 8", 0.6),
        ("h264.flv", "-c:v libx264 -g 12", 0.5),
        ("sorenson.flv", "-g 12", 0.5),
        ("mpeg4.mp4", "-c:v mpeg4 -bf 2 -g 15", 0.5),
    ],
)
def test_sampling_skips_frames_and_changes_no_pixel(tmp_path, monkeypatch, name, options, most):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    source = ["-f", "lavfi", "-i", "testsrc2=size=128x96:rate=30:duration=6", "-pix_fmt", "yuv420p"]
    subprocess.run(["ffmpeg", "-v", "error", *source, *options.split(), whole := tmp_path / name], check=True)
    cut = tmp_path / f"cut_{name}"  # without encoding again, so that it starts between key frames
    subprocess.run(["ffmpeg", "-v", "error", "-ss", "1.1", "-i", whole, "-t", "4", "-c", "copy", cut], check=True)
    for path, count in product([whole, cut], [1, 3, 7, 50]):
        frames, decoded = decoded_while_sampling(monkeypatch, path, count, skipping=True)
        expected, all_frames = decoded_while_sampling(monkeypatch, path, count, skipping=False)
        assert np.array_equal(frames, expected)
        assert (path, count) != (whole, 3) or decoded < most * all_frames


@pytest.mark.parametrize("suffix", ["flv", "mp4", "mkv"])
def test_a_live_stream_that_refreshes_its_picture_gradually_is_not_skipped_into(tmp_path, monkeypatch, suffix):
    source = ["-f", "lavfi", "-i", "testsrc2=size=96x64:rate=30000/1001:duration=21", "-pix_fmt", "yuv420p"]
    encoding = ["-threads", 1, "-c:v", "libx264", "-x264-params", "keyint=20:intra-refresh=1"]
    path = ffmpeg(*source, *encoding, tmp_path / f"live.{suffix}")
    assert np.array_equal(*(decoded_while_sampling(monkeypatch, path, 8, each)[0] for each in (True, False)))


@pytest.fixture(scope="module")
def assorted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("assorted")
    return [
        write_video(folder / "turned.mp4", 90, turns=1),
        write_video(folder / "uneven.mkv", times=[0, 0.1, 0.2, 3, 3.1, 40, 40.5, 90]),
        write_video(folder / "long.avi", 120, "mpeg4", fps=2),
        write_video(folder / "one.gif", 1, "gif"),
    ]


fits = st.sampled_from([Fit(), Fit(scale=40, crop=32), Fit(stretch=(24, 48))])
samplings = st.builds(Sampling, fits, st.none() | st.integers(1, 12), st.sampled_from([0.05, 1.0]))


@given(st.integers(0, 3), st.lists(samplings, min_size=2, max_size=3), st.sampled_from([None, 0.05, 5.0]))
def test_one_decoding_gives_each_sampling_the_frames_that_it_gets_alone(assorted, number, chosen, end):
    clip = Clip(assorted[number], end=end)
    together = list(sample_together(clip, chosen))
    for lane, each in enumerate(chosen):
        alone = list(sample_frames(clip, each.fit, each.frames, each.fps))
        assert np.array_equal([pixels for owner, pixels in together if owner == lane], alone)


def test_skipping_hides_no_damage(tmp_path, monkeypatch):
    whole = write_video(tmp_path / "whole.mp4", 140, movflags="faststart").read_bytes()
    with av.open(tmp_path / "whole.mp4") as container:
        places = [packet.pos for packet in container.demux() if packet.size]

    def damaged(packets):
        data = bytearray(whole)
        for place in packets:
            data[place : place + 4] = b"\xff" * 4  # the length of its first unit
        (path := tmp_path / f"{len(packets)}.mp4").write_bytes(data)
        return path

    glitch = damaged(places[51:52])
    assert np.array_equal(*(decoded_while_sampling(monkeypatch, glitch, 4, each)[0] for each in (True, False)))
    with pytest.raises(ClipError, match=r"damaged: 2\d of 141 packets"):
        list(sample_frames(Clip(damaged(places[1::5])), Fit(), 2))
