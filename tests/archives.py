"""What the tests of archives share: small models and videos, and a count of the work that is done."""

import csv
import shutil

import av
import numpy as np
from support import ROOT

from vidcap.data.demo import COLOURS, render

STORED = ROOT / "tests" / "stored"
VIDEO_MODEL = STORED / "format3" / "pretrained"  # it tells red from blue, and takes only samples of frames


def registered(folder, version, model=VIDEO_MODEL):
    """A model's folder as MLflow's download has it."""
    shutil.copytree(model, folder / "artifacts" / "model")
    (folder / "artifacts" / "version.json").write_text(str(version))
    return folder


def shapes(folder, names, seed=0):
    random = np.random.default_rng(seed)
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        render(folder / name, list(COLOURS)[number % 2 * 2], "square", "left", random)
    return folder


def film(path, frames, fps=10, codec="libx264", **options):
    with av.open(path, "w", options=options) as container:
        # At their default quality, the older codecs' key frames of so small a picture differ as much as a cut does.
        stream = container.add_stream(codec, fps, {} if codec == "libx264" else {"qmin": "2", "qmax": "2"})
        for number, pixels in enumerate(frames):
            if not number:
                stream.codec_context.height, stream.codec_context.width, _ = pixels.shape
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")))
        container.mux(stream.encode())
    return path


def scenes(lengths, seed=0):
    """For each length, that many frames of a slow pan across coloured blocks of its own."""
    random = np.random.default_rng(seed)
    for length in lengths:
        picture = random.integers(0, 256, (3, 4, 3), np.uint8).repeat(16, axis=0).repeat(16, axis=1)
        yield from (np.roll(picture, number // 2, axis=1) for number in range(length))


def table_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save_table(path, rows, encoding="utf-8-sig", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list({name: 0 for row in rows for name in row}), **dialect)
        writer.writeheader()
        writer.writerows(rows)


class Work:
    """The number of captions that were made. With `stop_at`, Ctrl-C comes in place of that one."""

    def __init__(self, monkeypatch, batch=4):
        from vidcap import captioner
        from vidcap.ensemble.ensemble import Ensemble

        self.count, self.stop_at, self.meanwhile, pick = 0, None, {}, Ensemble.pick

        def counted(ensemble, clip, pool):
            self.meanwhile.pop(self.count, lambda: None)()
            if self.count == self.stop_at:
                self.stop_at = None
                raise KeyboardInterrupt
            self.count += 1
            return pick(ensemble, clip, pool)

        monkeypatch.setattr(Ensemble, "pick", counted)
        monkeypatch.setitem(captioner._CLIPS_AT_ONCE, "cpu", batch)

    def taken(self):
        count, self.count = self.count, 0
        return count
