"""Find a backbone's pretrained weights, as a folder of safetensors and JSON with a content hash."""

import shutil
import tempfile
from collections.abc import Collection
from fnmatch import filter as matching
from pathlib import Path
from typing import Literal

from vidcap.errors import VidcapError, without_secrets
from vidcap.features.assets import Assets
from vidcap.memo import Memo
from vidcap.storage import digest, link_or_copy, publish_once

BARE_WEIGHTS = "weights.safetensors"  # a checkpoint that came without its library's configuration
MEMO = "weights.jsonl"  # in a state folder

_TOKENIZER = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json"),
    *("vocab.txt", "merges.txt", "spiece.model", "tokenizer.model", "sentencepiece.bpe.model"),
)
_PROCESSOR = ("preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json")
_CHAT_TEMPLATE = ("chat_template.json", "chat_template.jinja")
_SETTINGS_FILES = {
    "timm": ("config.json",),
    "open_clip": ("open_clip_config.json", *_TOKENIZER),
    "transformers": ("config.json", "model.safetensors.index.json", *_PROCESSOR, *_CHAT_TEMPLATE, *_TOKENIZER),
}
_WEIGHTS_FILES = {  # in order of preference
    "timm": ("model.safetensors", "open_clip_model.safetensors"),
    "open_clip": ("open_clip_model.safetensors",),
    "transformers": ("model.safetensors", "model-*-of-*.safetensors"),
}

Family = Literal["timm", "open_clip", "googlenet", "c3d", "transformers"]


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


def model_files(folder: Path, family: Family) -> dict[str, Path]:
    """The files of a weights folder that the library reads. Whatever else is there stays out of a model."""
    present = sorted(path.name for path in folder.iterdir() if path.is_file())
    only = others if len(others := matching(present, "*.safetensors")) == 1 else []
    names = [*(_weights_among(present, family) or only), *_SETTINGS_FILES.get(family, ())]
    return {name: folder / name for name in present if name in names}


def _weights_among(names: Collection[str], family: Family) -> list[str]:
    patterns = (*_WEIGHTS_FILES.get(family, ()), BARE_WEIGHTS)
    return next((found for pattern in patterns if (found := matching(names, pattern))), [])


def find_weights(backbone: str, source: str | None, state: Path, revision: str | None = None) -> Assets:
    """Download the backbone's own weights if need be, or take those at `source`: a folder, a checkpoint or a URL."""
    memo = Memo(state / MEMO)
    family = family_of(backbone)
    if source is None and family == "c3d":
        raise VidcapError("C3D's Sports-1M weights have no official download. Set `weights` to their file or URL.")
    if source is None and family == "googlenet":
        from torchvision.models import GoogLeNet_Weights

        source = GoogLeNet_Weights.IMAGENET1K_V1.url
    if source is None:
        folder, revision = _from_hub(_repository(backbone), revision, family, memo, state)
    elif revision:
        raise VidcapError(f"`revision` is for weights from the Hugging Face hub, and those of {backbone} are not.")
    elif "://" in source:
        folder = download(source, state)
    elif Path(source).is_dir():
        folder = Path(source)
    elif Path(source).is_file():
        folder = state / "weights" / memo.file_hash(Path(source))
        publish_once(folder, "weights", lambda draft: _convert(Path(source), draft / BARE_WEIGHTS))
    else:
        raise VidcapError(f"The weights of {backbone} are not at {source}.")
    files = model_files(folder, family)
    if not any(name.endswith(".safetensors") for name in files):
        raise VidcapError(f"{folder} holds no safetensors weights for {backbone}.")
    return Assets(folder, digest({name: memo.file_hash(path) for name, path in files.items()}), revision)


def _repository(backbone: str) -> str:
    family, name = family_of(backbone), backbone.partition("/")[2]
    if family == "transformers" or (family == "timm" and "." in name):
        return backbone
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


def _from_hub(repository: str, revision: str | None, family: Family, memo: Memo, state: Path) -> tuple[Path, str]:
    """The folder, and the commit that it holds."""
    key = digest([repository, revision, family])
    paths = [Path(path) for path in memo.get(key) or ()]
    if not paths or not all(path.is_file() for path in paths):
        paths = _snapshot(repository, revision, family)
        memo.put(key, [str(path) for path in paths])
    folder = paths[0].parent
    if not (pickled := next((path for path in paths if path.suffix == ".bin"), None)):
        return folder, folder.name

    def convert(draft: Path) -> None:
        _convert(pickled, draft / pickled.name.replace("pytorch_model.bin", "model.safetensors"))
        for path in set(paths) - {pickled}:
            link_or_copy(path, draft / path.name)

    return publish_once(state / "weights" / digest([str(pickled), family]), "weights", convert), folder.name


def _snapshot(repository: str, revision: str | None, family: Family) -> list[Path]:
    """Download the first of the forms of weights that the repository has, with their settings."""
    from huggingface_hub import snapshot_download

    safe = _WEIGHTS_FILES[family]
    pickled = [name.replace("model.safetensors", "pytorch_model.bin") for name in safe if "*" not in name]
    for pattern in (*safe, *pickled):
        wanted = [pattern, *_SETTINGS_FILES[family]]
        try:
            folder = Path(snapshot_download(repository, revision=revision, allow_patterns=wanted))
        except Exception as error:  # the hub's errors share no base class
            refused = getattr(getattr(error, "response", None), "status_code", None) in (401, 403)
            advice = (
                "If it is gated or private, accept its terms on the hub and set HF_TOKEN. Otherwise check the name"
                if refused
                else "Check the name, the revision and the network"
            )
            raise VidcapError(
                f"Could not download {repository} from the Hugging Face hub ({str(error).strip().splitlines()[0]}). "
                f"{advice}, or set `weights` to a local copy."
            ) from error
        if any(folder.glob(pattern)):
            return [path for name in wanted for path in sorted(folder.glob(name))]
    raise VidcapError(f"{repository} on the Hugging Face hub holds no weights for {family}.")


def download(url: str, state: Path) -> Path:
    """A weights folder made of the checkpoint at this URL."""
    from urllib.request import urlopen

    def write(draft: Path) -> None:
        with tempfile.NamedTemporaryFile(dir=draft, suffix=Path(url.partition("?")[0]).suffix) as file:
            try:
                with urlopen(url, timeout=60) as response:
                    shutil.copyfileobj(response, file)
            except (OSError, ValueError) as error:
                raise VidcapError(
                    f"Could not download {without_secrets(url)} ({error}). Set `weights` to a local copy."
                ) from error
            file.flush()
            _convert(Path(file.name), draft / BARE_WEIGHTS)

    return publish_once(state / "weights" / digest(url), "weights", write)


def _convert(checkpoint: Path, target: Path) -> None:
    from safetensors.torch import save_file

    from vidcap.features.backbones.checkpoints import read_tensors

    save_file(read_tensors(checkpoint), target)
