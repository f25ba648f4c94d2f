import os
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from support import invoke, invoke_json, write_video
from torch import nn

from vidcap import hardware
from vidcap.data.demo import render
from vidcap.data.video import Clip, Fit, read_frames, sample_frames
from vidcap.errors import ClipError, VidcapError
from vidcap.features import cache
from vidcap.features.backbones.weights import find_weights
from vidcap.features.batching import Lane, run_batched
from vidcap.features.extractor import Extractor
from vidcap.features.kinds import Frames, Pyramid, Segments, Trajectories, pyramid
from vidcap.features.kinds.network import backbone_of
from vidcap.features.passes import passes, run_pass
from vidcap.storage import file_hash

RESNET, CLIP, XCLIP = "timm/resnet18.a1_in1k", "open_clip/ViT-B-32-quickgelu/openai", "microsoft/xclip-base-patch32"


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    render(path := tmp_path_factory.mktemp("clip") / "clip.mp4", "red", "circle", "up", np.random.default_rng(0))
    return Clip(path)


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    """A smooth picture in RGB. In a video, the reference's frames would also differ by how chroma is enlarged."""
    colours = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(colours).resize((320, 240)).save(path := tmp_path_factory.mktemp("footage") / "picture.png")
    return Clip(path)


def extractor(settings, state, precision="float32"):
    return Extractor(settings, find_weights(settings.backbone, settings.weights, state), precision=precision)


def extract(settings, state, clip, precision="float32"):
    ((_, outcome),) = run_pass({"x": extractor(settings, state, precision)}, [clip])
    return outcome["x"]


def cosines(ours, theirs):
    return torch.cosine_similarity(torch.as_tensor(ours), torch.as_tensor(theirs), dim=-1)


def pictures(clip, count):
    return [Image.fromarray(frame) for frame in sample_frames(clip, Fit(), count)]


@torch.no_grad()
def test_timm_features_are_timms_own(state, footage):
    import timm

    model = timm.create_model(RESNET.removeprefix("timm/"), pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(torch.stack([transform(picture) for picture in pictures(footage, 3)]))
    for precision in ("float32", "auto"):
        assert cosines(extract(Frames(backbone=RESNET, frames=3), state, footage, precision), expected).min() > 0.99


@torch.no_grad()
def test_open_clip_features_and_sentences_are_open_clips_own(state, footage):
    import open_clip

    model, _, transform = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    settings, sentences = Frames(backbone=CLIP, frames=2), ["a red circle", "a dog " * 50, "one two three", "x"]
    expected = model.eval().encode_image(torch.stack([transform(picture) for picture in pictures(footage, 2)]))
    assert cosines(extract(settings, state, footage), expected).min() > 0.99
    ours = backbone_of(extractor(settings, state)).text().embed(sentences)
    theirs = model.encode_text(open_clip.get_tokenizer("ViT-B-32-quickgelu")(sentences))
    assert cosines(ours, theirs).min() > 0.9999


@torch.no_grad()
def test_x_clip_features_are_transformers_own(state, footage):
    from transformers import AutoImageProcessor, XCLIPModel

    pixels = AutoImageProcessor.from_pretrained(XCLIP)(pictures(footage, 8), return_tensors="pt")["pixel_values"]
    expected = XCLIPModel.from_pretrained(XCLIP).eval().get_video_features(pixels).pooler_output
    assert cosines(extract(Segments(backbone=XCLIP, spread=True), state, footage), expected).min() > 0.99
    with pytest.raises(VidcapError, match="is a video network"):
        extract(Frames(backbone=XCLIP), state, footage)


@torch.no_grad()
def test_googlenet_loads_torchvisions_layout_and_one_pass_gives_every_pooling(state, tmp_path):
    from torchvision.models import GoogLeNet

    torch.manual_seed(0)
    model = GoogLeNet(aux_logits=True, transform_input=True, init_weights=False)
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.1)
    torch.save(model.state_dict(), weights := tmp_path / "googlenet.pth")
    model.fc = nn.Identity()

    clip = Clip(write_video(tmp_path / "clip.mp4", 5, first=12345))
    group = {
        pooling: extractor(Pyramid(backbone="googlenet", weights=str(weights), pooling=pooling), state)
        for pooling in pyramid.POOLINGS
    }
    assert passes(group) == [group]
    ((_, ours),) = run_pass(group, [clip])

    (frame,) = sample_frames(clip, Fit(stretch=(512, 512)), 1)
    large = (
        (torch.tensor(frame) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    ).permute(2, 0, 1)
    from torchvision.transforms.functional import ten_crop

    first = model.eval()(torch.stack(ten_crop(nn.functional.avg_pool2d(large, 2), [224, 224])))
    crops = [large[:, y : y + 224, x : x + 224] for grid in ((0, 144, 288), (72, 216)) for y in grid for x in grid]
    second = model(torch.stack(crops + [crop.flip(2) for crop in crops]))
    expected = [(first[4], second.mean(0)), (first.mean(0), second.mean(0)), (first.amax(0), second.amax(0))]
    for pooling, levels in zip(pyramid.POOLINGS, expected, strict=True):
        assert ours[pooling].shape == (1, 2048)
        torch.testing.assert_close(torch.tensor(ours[pooling][0]), torch.cat(levels), rtol=1e-3, atol=1e-3)


def c3d_layers():
    """C3D as its paper draws it: each layer's name in the two layouts, and the layer."""
    torch.manual_seed(0)
    layers, before = [], 3
    for name, after in zip(
        ["1", "2", "3a", "3b", "4a", "4b", "5a", "5b"], [64, 128, 256, 256, *[512] * 4], strict=True
    ):
        layers += [
            ((f"conv{name}", f"conv{name.ljust(2, 'a')}.conv"), nn.Conv3d(before, after, 3, padding=1)),
            (None, nn.ReLU()),
        ]
        pools = {"1": nn.MaxPool3d((1, 2, 2)), "5b": nn.MaxPool3d(2, padding=(0, 1, 1))}
        layers += [(None, pools.get(name, nn.MaxPool3d(2)))] * ("a" not in name)
        before = after
    layers += [(None, nn.Flatten()), (("fc6",) * 2, nn.Linear(8192, 4096)), (None, nn.ReLU())]
    layers += [(("fc7",) * 2, nn.Linear(4096, 4096)), (None, nn.ReLU())]
    for names, layer in layers:
        if names:
            nn.init.kaiming_normal_(layer.weight)
    return layers


@pytest.mark.parametrize(("layout", "scale", "mean"), [(0, 112, [0, 0, 0]), (1, 128, [104, 117, 128])])
@torch.no_grad()
def test_c3d_loads_both_layouts_with_their_own_preprocessing(tmp_path, clip, layout, scale, mean):
    layers = c3d_layers()
    stored = {
        f"{names[layout]}.{key}": value for names, layer in layers if names for key, value in layer.state_dict().items()
    }
    stored = {"state_dict": stored, "meta": {}} if layout else stored | {"fc8.weight": torch.zeros(487, 4096)}
    torch.save(stored, weights := tmp_path / "c3d.pickle", _use_new_zipfile_serialization=bool(layout))
    settings = Segments(backbone="c3d", weights=str(weights))
    frames = (
        torch.tensor(np.stack(list(read_frames(clip, Fit(scale=scale, crop=112)))[:16])) - torch.tensor(mean).float()
    )
    expected = nn.Sequential(*(layer for _, layer in layers))(frames.permute(3, 0, 1, 2)[None])
    torch.testing.assert_close(torch.tensor(extract(settings, tmp_path, clip)), expected, rtol=1e-3, atol=0.05)
    short = extract(settings, tmp_path, Clip(write_video(tmp_path / "one.mp4", 1)))
    assert short.shape == (1, 4096) and np.isfinite(short).all()
    shutil.rmtree(tmp_path)  # 600 MB


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_missing_wrong_or_pickled_weights_are_an_error(state, clip, tmp_path):
    real = load_file(find_weights(RESNET, None, state).folder / "model.safetensors")
    torch.save({key: value for key, value in real.items() if key != "conv1.weight"}, tmp_path / "partial.pt")
    (tmp_path / "code.pt").write_bytes(pickle.dumps(Payload(tmp_path / "ran"), protocol=2))
    for name, cause in (("absent.pt", "are not at"), ("partial.pt", "lack conv1.weight"), ("code.pt", "runs no code")):
        with pytest.raises(VidcapError, match=cause):
            extract(Frames(backbone=RESNET, weights=str(tmp_path / name)), state, clip)
    assert not (tmp_path / "ran").exists()


def test_the_paper_recipe_names_all_its_missing_weights_before_any_work(tmp_path):
    change = "features.gcnn.weights=absent.pth"
    message = invoke("run", "--demo", "--recipe", "paper", "--set", change, "--workspace", tmp_path, status=1).stderr
    assert "features.gcnn: " in message and "features.c3d: " in message and not (tmp_path / "demo").exists()


def test_a_change_of_values_needs_a_new_version(state, tmp_path):
    """If these values change on purpose, raise the kind's VERSION, or stale cached features get used."""
    clip = Clip(write_video(tmp_path / "clip.gif", 24, "gif", first=21845))
    kinds = [Frames(backbone=RESNET, frames=2), Pyramid(backbone=RESNET, fps=0.4), Segments(backbone=XCLIP)]
    found = {}
    for settings in kinds:
        values = extract(settings, state, clip).ravel()
        found[settings.kind, settings.VERSION] = (
            np.linalg.norm(values),
            values @ np.cos(np.arange(len(values))),
        )
    expected = {("frames", 1): (8.253, -0.216), ("pyramid", 1): (7.512, -1.083), ("segments", 1): (18.268, 15.850)}
    assert found == {key: pytest.approx(values, abs=0.02) for key, values in expected.items()}


def test_a_clips_values_do_not_depend_on_its_batch(state, clip, tmp_path):
    group = {"x": extractor(Frames(backbone=RESNET, frames=3), state, "auto")}
    others = [Clip(write_video(tmp_path / "other.mp4", 3)), Clip(tmp_path / "absent.mp4")]
    together, alone = dict(run_pass(group, [*others, *others, clip])), dict(run_pass(group, [clip]))
    assert isinstance(together[1], ClipError) and np.array_equal(together[4]["x"], alone[0]["x"])


def test_running_out_of_memory_lowers_the_batch_and_loses_nothing():
    def network(batch):
        if len(batch) > 3:
            raise torch.OutOfMemoryError
        return batch * 2

    clips = [np.arange(length * 2, dtype="f").reshape(length, 2) for length in (5, 1, 20)]
    lanes = [Lane(network, 16), Lane(network, 5, mean=True)]
    outcomes = run_batched(lanes, [[(1, clip[::2]), (0, clip)] for clip in clips])
    for (rows, mean), clip in zip(outcomes, clips, strict=True):
        assert np.array_equal(rows, 2 * clip) and np.array_equal(mean, 2 * clip[::2].mean(axis=0, keepdims=True))


def test_features_of_sampled_frames_share_a_pass_and_keep_their_values(state, clip, tmp_path):
    group = {"a": extractor(Frames(backbone=RESNET, frames=3), state), "b": extractor(Frames(backbone=CLIP), state)}
    group["twin"] = group["a"]
    assert passes(group) == [group]
    assert len(passes({name: replace(item, decoder="decord") for name, item in group.items()})) == 2
    clips = [clip, Clip(tmp_path / "absent.mp4"), Clip(write_video(tmp_path / "other.mp4"))]
    together = dict(run_pass(group, clips))
    assert isinstance(together[1], ClipError)
    for name, item in group.items():
        alone = dict(run_pass({name: item}, clips))
        assert all(np.array_equal(together[at][name], alone[at][name]) for at in (0, 2))


def test_a_feature_that_joins_a_pass_does_not_have_the_others_computed_again(state, tmp_path, monkeypatch):
    group = {name: extractor(Frames(backbone=RESNET, frames=count), state) for name, count in (("old", 2), ("new", 3))}
    paths = [write_video(tmp_path / f"{count}.mp4", count) for count in (5, 6, 7)]
    store, asked = cache.ClipCache(tmp_path), []
    store.fill({"old": group["old"]}, {file_hash(path): Clip(path) for path in paths[:2]})
    monkeypatch.setattr(cache, "run_pass", lambda *given: asked.append(given) or run_pass(*given))
    assert not store.fill(group, {file_hash(path): Clip(path) for path in paths})
    assert [(list(names), len(clips)) for names, clips in asked] == [(["new"], 2), (["old", "new"], 1)]
    assert [len(store.get(item.key, file_hash(path))) for path in paths for item in group.values()] == [2, 3] * 3


def test_a_gpu_tracks_the_frames_that_a_cpus_worker_would(clip, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "has_cuda", lambda: True)
    clips = [Clip(write_video(tmp_path / "chunks.mp4", 150)), Clip(tmp_path / "absent.mp4"), clip]
    outcomes = list(
        Trajectories(short_side=96).over_frames([(lambda frames, device: list(frames), each) for each in clips])
    )
    assert isinstance(outcomes[1], ClipError)
    for at in (0, 2):
        assert np.array_equal(outcomes[at], list(read_frames(clips[at], Fit(scale=96, shrink_only=True))))


def test_dt_and_idt_share_a_pass_unless_their_codebooks_clash(state):
    one, two = (find_weights(name, None, state) for name in (RESNET, CLIP))  # any two folders
    features = {
        "dt": Extractor(Trajectories(), one),
        "idt": Extractor(Trajectories(improved=True), two),
        "other": Extractor(Trajectories(words=10), two),
    }
    assert [list(group) for group in passes(features)] == [["dt", "idt"], ["other"]]


def test_new_clips_cost_only_their_own_extraction(tiny_run, tmp_path):
    def run(feature, *options):
        arguments = ["--feature", feature, "--recipe", "quick", "--out", tmp_path / "out.npz", *options]
        return invoke("extract", tmp_path / "videos", *arguments, "--workspace", tmp_path / "ws").stderr

    pinned = ["--set", f"features.dt.codebooks={tiny_run.workspace}/outputs/codebooks/dt/codebooks.safetensors"]
    for number, name in enumerate(["file", "a/twin", "b/twin", "007", "-abc"]):
        write_video(tmp_path / "videos" / f"{name}.mp4", 1 + 5 * number)
        if number in (2, 4):
            for log in (run("resnet"), run("dt", *pinned)):
                assert ("extracting 3 clips; 0 are" if number == 2 else "extracting 2 clips; 3 are") in log
    arrays = np.load(tmp_path / "out.npz")
    assert {name: arrays[name].shape for name in arrays} == dict.fromkeys(
        ["file", "a/twin", "b/twin", "007", "-abc"], (80,)
    )

    stamp = (changed := tmp_path / "videos" / "007.mp4").stat()
    os.utime(write_video(changed, 16, first=99), ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert "extracting 1 clips" in run("resnet")
    assert "extracting 5 clips" in run("resnet", "--set", "features.resnet.frames=1")


def test_the_trajectories_command_writes_the_raw_records(clip, tmp_path):
    invoke_json("trajectories", clip.path, "--out", tmp_path / "raw.npy")
    records = np.load(tmp_path / "raw.npy")
    assert records.dtype == np.float32 and records.shape[1] == 436
    assert records[:, 11:40:2].sum(axis=1).mean() < -0.9  # the shape's steps point up
