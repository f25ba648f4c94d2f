"""A hub model gets its own preprocessing or is refused by name, and brings only its own files."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from support import TINY, http_server, invoke, vidcap

from vidcap.data.video import Fit
from vidcap.features.backbones.loading import load_backbone
from vidcap.features.backbones.weights import find_weights

RESNET = "timm/resnet18.a1_in1k"
SMALL = {"hidden_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture
def picture():
    colours = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(colours).resize((320, 256))  # a size that scales without rounding


@pytest.fixture
def extract(tmp_path, picture):
    def run(backbone, *settings, status=0):
        picture.save(tmp_path / "picture.png")
        changes = [f"--set=features.resnet.{each}" for each in (f"backbone={backbone}", *settings)]
        files = [tmp_path / "picture.png", "--out", tmp_path / "out.npz", "--workspace", tmp_path / "ws"]
        options = ["--feature", "resnet", "--recipe", TINY, "--set", "precision=float32", *changes]
        result = invoke("extract", *files, *options, status=status)
        return result.stderr if status else torch.tensor(np.load(tmp_path / "out.npz")["picture"]).flatten()

    return run


def saved(folder, config, processor):
    torch.manual_seed(0)
    (model := transformers.AutoModel.from_config(config).eval()).save_pretrained(folder)
    processor.save_pretrained(folder)
    return model


def convnext(folder):
    config = transformers.ConvNextConfig(hidden_sizes=[8, 16], depths=[1, 1], num_stages=2, initializer_range=0.5)
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 64}, crop_pct=0.5, resample=Image.BICUBIC)
    return saved(folder, config, processor), processor


def tall_vit(folder):
    config = transformers.ViTConfig(image_size=[96, 48], **SMALL, initializer_range=0.1)
    processor = transformers.ViTImageProcessor(size={"height": 96, "width": 48}, do_normalize=False)
    return saved(folder, config, processor), processor


@pytest.mark.parametrize("make", [convnext, tall_vit])
@torch.no_grad()
def test_a_transformers_model_gets_its_own_preprocessing(tmp_path, extract, picture, make):
    model, processor = make(tmp_path / "weights")
    expected = model(**processor(picture, return_tensors="pt")).pooler_output[0]
    assert torch.cosine_similarity(extract("org/name", f"weights={tmp_path / 'weights'}"), expected, 0) > 0.999


def test_a_format_1_model_keeps_the_frames_that_it_was_trained_on(tmp_path):
    convnext(tmp_path / "weights")
    weights = find_weights("org/name", str(tmp_path / "weights"), tmp_path)
    assert load_backbone("org/name", weights, "float32").fit == Fit(scale=128, crop=64)
    assert load_backbone("org/name", replace(weights, format=1), "float32").fit == Fit(scale=64, crop=64)


@torch.no_grad()
def test_v_jepa_2_is_a_video_network(tmp_path, extract, picture):
    predictor = {f"pred_{name}": value for name, value in SMALL.items()}
    config = transformers.VJEPA2Config(crop_size=64, frames_per_clip=4, **SMALL, **predictor)
    model = saved(tmp_path / "weights", config, processor := transformers.VJEPA2VideoProcessor(crop_size=64))
    expected = model.get_vision_features(**processor([picture] * 4, return_tensors="pt")).mean(1)[0]
    ours = extract("org/name", "kind=segments", "backbone=org/name", f"weights={tmp_path / 'weights'}")
    assert torch.cosine_similarity(ours, expected, 0) > 0.999


def test_preprocessing_that_vidcap_lacks_is_refused_by_name(tmp_path, extract):
    processor = transformers.BitImageProcessor(size={"shortest_edge": 96}, crop_size={"height": 96, "width": 48})
    saved(tmp_path / "weights", transformers.ViTConfig(image_size=[96, 48], **SMALL), processor)
    assert "org/name prepares its pictures" in extract("org/name", f"weights={tmp_path / 'weights'}", status=1)


@torch.no_grad()
def test_a_timm_model_whose_repository_has_open_clips_layout(tmp_path, extract, picture):
    import timm

    name = "vit_base_patch32_clip_224.openai"
    file = find_weights(f"timm/{name}", None, tmp_path).folder / "open_clip_model.safetensors"
    model = timm.create_model(name, pretrained=True, num_classes=0, pretrained_cfg_overlay={"file": str(file)}).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert torch.cosine_similarity(extract(f"timm/{name}"), model(transform(picture)[None])[0], 0) > 0.99


def test_a_revision_can_be_pinned(tmp_path, extract):
    latest = find_weights(RESNET, None, tmp_path)
    assert find_weights(RESNET, None, tmp_path, latest.revision) == latest
    assert "Could not download" in extract(RESNET, f"revision=f{'0' * 39}", status=1)


def test_a_gated_model_names_the_token(tmp_path, monkeypatch):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

    with http_server(Hub) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        options = ["--feature", "clip", "--set", "features.clip.backbone=org/gated", "--workspace", tmp_path / "ws"]
        assert "HF_TOKEN" in vidcap("extract", "a.mp4", "--out", tmp_path / "a.npz", *options, check=False).stderr


def test_a_weights_folder_brings_only_the_models_files(tmp_path):
    clean = find_weights(RESNET, None, tmp_path)
    shutil.copytree(clean.folder, folder := tmp_path / "weights")
    for name in ("credentials.json", "notes.txt", "adapter.safetensors"):
        (folder / name).write_text("private")
    assert find_weights(RESNET, str(folder), tmp_path).hash == clean.hash


def test_a_signed_url_is_downloaded_once_and_stored_nowhere(tmp_path, no_java):
    content, requests = (find_weights(RESNET, None, tmp_path).folder / "model.safetensors").read_bytes(), []

    class Files(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(content)

    with http_server(Files) as server, ThreadPoolExecutor(3) as pool:
        url, workspace = f"{server}/model.safetensors?sig=SECRET", tmp_path / "ws"
        assert len(set(pool.map(lambda _: find_weights(RESNET, url, tmp_path / "state"), range(3)))) == 1
        assert requests == ["/model.safetensors?sig=SECRET"]
        options = ["--videos", tmp_path, "--captions", __file__, "--recipe", TINY, "--workspace", workspace]
        done = vidcap("run", *options, "--set", f"features.resnet.weights={url}", check=False)
    assert (workspace / "outputs/plan").exists() and "SECRET" not in done.stderr
    assert not [path for path in workspace.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]
