"""The stated limits on input. docs/data.md lists them."""

from pathlib import Path

from vidcap.errors import ClipError, TransientError

MAX_VIDEO_BYTES = 64 * 2**30
MAX_SIDE = 8192  # pixels; 8K video is 7680 or 8192 wide
MAX_ASPECT = 16
MAX_SECONDS = 6 * 3600
MAX_CAPTION_CHARACTERS = 2000
MAX_CAPTION_FILE_BYTES = 2 * 2**30
MAX_ARRAY_BYTES = 256 * 2**20  # one clip's precomputed features
MAX_ARRAY_VALUE = 1e12  # sums of squares must stay finite in float32


def check_video_file(path: Path) -> None:
    if path.is_dir():
        raise TransientError("a folder that cannot be read as a video or listed; check its permissions")
    if not path.is_file():
        raise TransientError("not a file" if path.exists() else "no such file")
    check_video_size(path.stat().st_size)


def check_video_size(size: int) -> None:
    if size == 0:
        raise TransientError("the file is empty")
    if size > MAX_VIDEO_BYTES:
        raise ClipError(f"the file has {size / 2**30:.0f} GiB, past the limit of {MAX_VIDEO_BYTES // 2**30} GiB")


def check_frame_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise ClipError(f"frames of {width}x{height} are past the limit of {MAX_SIDE} pixels a side")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise ClipError(f"frames of {width}x{height} are past the limit of {MAX_ASPECT} to 1 in shape")


def check_duration(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise ClipError(f"it lasts {seconds / 3600:.1f} hours, past the limit of {MAX_SECONDS // 3600} hours")
