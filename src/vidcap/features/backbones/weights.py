"""Find a backbone's pretrained weights, as a folder of safetensors and JSON with a content hash."""

import shutil
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from vidcap.errors import VidcapError, without_secrets
from vidcap.memo import Memo
from vidcap.storage import MANIFEST, digest, files_under, is_published, link_or_copy, publishing

BARE_WEIGHTS = "weights.safetensors"  # a checkpoint that came without its library's configuration
MEMO = "weights.jsonl"  # in a state folder
_KEPT = (".json", ".txt", ".model", ".safetensors")

Family = Literal["timm", "open_clip", "googlenet", "c3d", "transformers"]


@dataclass(frozen=True)
class Assets:
    """The folder that an extractor needs beside its settings."""

    folder: Path
    hash: str


def family_of(backbone: str) -> Family:
    if backbone == "c3d":
        return "c3d"
    if backbone == "googlenet":
        return "googlenet"
    if backbone.startswith("timm/"):
        return "timm"
    if backbone.startswith("open_clip/"):
        return "open_clip"
    if backbone.count("/") == 1:
        return "transformers"
    raise VidcapError(
        f"Unknown backbone '{backbone}'. Write timm/NAME, open_clip/ARCHITECTURE/TAG, "
        "the ORG/NAME of a transformers model on the Hugging Face hub, googlenet or c3d."
    )


def model_files(folder: Path) -> dict[str, Path]:
    """The files of a weights folder that hold the model. None of them is code or a pickle."""
    return {
        name: path
        for name, path in files_under(folder).items()
        if "/" not in name and name.endswith(_KEPT) and name != MANIFEST
    }


def find_weights(backbone: str, source: str | None, state: Path) -> Assets:
    """Download the backbone's own weights if need be, or take those at `source`: a folder, a checkpoint or a URL."""
    memo = Memo(state / MEMO)
    family = family_of(backbone)
    if source is None and family == "c3d":
        raise VidcapError("C3D's Sports-1M weights have no official download. Set `weights` to their file or URL.")
    if source is None and family == "googlenet":
        source = memo.remember(f"googlenet {version('torchvision')}", _googlenet_url)
    if source is None:
        folder = _from_hub(_repository(backbone, memo), memo, state)
    elif "://" in source:
        folder = _from_url(source, state)
    elif Path(source).is_dir():
        folder = Path(source)
    elif Path(source).is_file():
        folder = _converted(Path(source), state / "weights" / memo.file_hash(Path(source)))
    else:
        raise VidcapError(f"The weights of {backbone} are not at {source}.")
    files = model_files(folder)
    if not any(name.endswith(".safetensors") for name in files):
        raise VidcapError(f"{folder} holds no safetensors weights for {backbone}.")
    return Assets(folder, digest({name: memo.file_hash(path) for name, path in files.items()}))


def _googlenet_url() -> str:
    from torchvision.models import GoogLeNet_Weights

    return str(GoogLeNet_Weights.IMAGENET1K_V1.url)


def _repository(backbone: str, memo: Memo) -> str:
    family, name = family_of(backbone), backbone.partition("/")[2]
    if family == "transformers" or (family == "timm" and "." in name):
        return backbone

    def look_up() -> str:
        if family == "timm":
            from timm.models import get_pretrained_cfg

            found = getattr(get_pretrained_cfg(name), "hf_hub_id", None)
        else:
            from open_clip import get_pretrained_cfg as open_clip_cfg

            architecture, _, tag = name.partition("/")
            found = open_clip_cfg(architecture, tag).get("hf_hub")
        if not found:
            raise VidcapError(f"{family} lists no pretrained weights for '{name}'. Check the name, or set `weights`.")
        return "/".join(found.split("/")[:2])

    # Remembered, because importing either library takes seconds.
    return str(memo.remember(f"{backbone} {version('timm')} {version('open-clip-torch')}", look_up))


def _from_hub(repository: str, memo: Memo, state: Path) -> Path:
    known = memo.get(repository)
    if known and all(Path(path).is_file() for path in known):
        return Path(known[0]).parent
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(repository, allow_patterns=[f"*{suffix}" for suffix in _KEPT]))
        if not any(folder.glob("*.safetensors")):
            snapshot_download(repository, allow_patterns=["*pytorch_model.bin"])
    except Exception as error:  # the hub's errors share no base class
        raise VidcapError(
            f"Could not download {repository} from the Hugging Face hub ({str(error).strip().splitlines()[0]}). "
            "Check the name and the network, or set `weights` to a local copy."
        ) from error
    if pickled := None if any(folder.glob("*.safetensors")) else next(folder.glob("*pytorch_model.bin"), None):
        name = pickled.name.replace("pytorch_model.bin", "model.safetensors")
        folder = _converted(pickled, state / "weights" / digest(str(pickled)), name, model_files(folder))
    memo.put(repository, [str(path) for path in model_files(folder).values()])
    return folder


def _from_url(url: str, state: Path) -> Path:
    folder = state / "weights" / digest(url)
    if is_published(folder):
        return folder
    from urllib.request import urlopen

    with tempfile.NamedTemporaryFile(dir=state, suffix=Path(url.partition("?")[0]).suffix) as file:
        try:
            with urlopen(url, timeout=60) as response:
                shutil.copyfileobj(response, file)
        except (OSError, ValueError) as error:
            raise VidcapError(
                f"Could not download {without_secrets(url)} ({error}). Set `weights` to a local copy."
            ) from error
        file.flush()
        return _converted(Path(file.name), folder)


def _converted(checkpoint: Path, folder: Path, name: str = BARE_WEIGHTS, beside: dict[str, Path] | None = None) -> Path:
    if is_published(folder):
        return folder
    from safetensors.torch import save_file

    from vidcap.features.backbones.checkpoints import read_tensors

    tensors = read_tensors(checkpoint)
    with publishing(folder, "weights") as draft:
        save_file(tensors, draft / name)
        for other, path in (beside or {}).items():
            link_or_copy(path, draft / other)
    return folder
