"""Package a model folder as an MLflow model, and register it once."""

import json
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

from vidcap import bundle
from vidcap.features.extractor import Extractors
from vidcap.progress import say
from vidcap.settings.sections import ENSEMBLE
from vidcap.software import PACKAGE, code_hash, installed_versions
from vidcap.storage import folder_hash
from vidcap.tracking.locate import BUNDLE, VERSION_FILE
from vidcap.tracking.registry import MODEL_HASH, SCORES, Registry
from vidcap.tracking.sharing import log_model

_CODE_HASH = "vidcap.code_hash"
_REQUIREMENTS = (
    "av filelock huggingface-hub mlflow num2words numba numpy open-clip-torch opencv-python-headless pandas "
    "pillow pyyaml regex safetensors scipy sentencepiece timm torch torchvision tqdm transformers"
)


def register(
    models: Registry,
    run_id: str,
    folder: Path,
    extractors: Extractors,
    scores: dict[str, Any],
    scratch: Path,
) -> int:
    """The version that holds this model. One is added unless some version has the same files and captioning code."""
    identity = {MODEL_HASH: folder_hash(folder), _CODE_HASH: code_hash("vidcap.tracking.pyfunc")}
    models.create()
    same = (number for number, item in models.versions().items() if identity.items() <= item.tags.items())
    if (number := next(filter(models.has_files, same), None)) is None:
        with tempfile.TemporaryDirectory(prefix=".package-", dir=scratch) as temporary:
            log_model(models.client, run_id, _package(folder, extractors, Path(temporary)))
        run = models.client.get_run(run_id).info
        ensemble = {split: {ENSEMBLE: scores[split][ENSEMBLE]} for split in ("val", "test") if scores[split]}
        tags = identity | {SCORES: json.dumps(ensemble), "run": run.run_name}
        tags |= {"val_CIDEr": f"{cider:.3f}"} if (cider := scores["val"][ENSEMBLE]["CIDEr"]) is not None else {}
        number = int(models.client.create_model_version(models.name, f"{run.artifact_uri}/model", run_id, tags).version)
        say(f"Registered version {number} of '{models.name}'.")
    else:
        say(f"Version {number} of '{models.name}' is this very model, so none is added.")
    registered = models.version(number)
    if "vidcap.numbered" not in registered.tags:  # a served model reports its number, which it gets only now
        models.client.log_text(
            str(registered.run_id), str(number), f"model/{(BUNDLE.parent / VERSION_FILE).as_posix()}"
        )
        models.tag(number, {"vidcap.numbered": "true"})
    return number


def _package(folder: Path, extractors: Extractors, scratch: Path) -> Path:
    import mlflow.pyfunc

    card = bundle.Card.read(folder)
    packages = _REQUIREMENTS.split() + (["decord"] if card.recipe.decoder == "decord" else [])
    code = shutil.copytree(PACKAGE, scratch / "vidcap", ignore=shutil.ignore_patterns("__pycache__"))
    warnings.filterwarnings("ignore", ".*input example was not provided")  # it would be one of the user's videos
    mlflow.pyfunc.save_model(
        str(scratch / "mlflow"),
        python_model=str(Path(__file__).with_name("pyfunc.py")),
        artifacts={"model": str(shutil.copytree(folder, scratch / BUNDLE.name))},
        code_paths=[str(code)],
        pip_requirements=_pinned(packages),
        signature=_signature(card),
    )
    _remove_host_paths(scratch / "mlflow" / "MLmodel")
    bundle.add_assets(scratch / "mlflow" / BUNDLE, extractors)  # afterwards, which spares copying gigabytes twice
    return scratch / "mlflow"


def _remove_host_paths(file: Path) -> None:
    """MLflow notes where the script and the artifacts came from, but loads them by their names in the model."""
    from mlflow.models import Model

    model = Model.load(str(file))
    flavor = model.flavors["python_function"]
    flavor["model_code_path"] = Path(flavor["model_code_path"]).name
    for artifact in flavor["artifacts"].values():
        artifact["uri"] = artifact["path"]
    model.save(str(file))


def _pinned(packages: list[str]) -> list[str]:
    return [f"{package}=={version.partition('+')[0]}" for package, version in installed_versions(packages).items()]


def _signature(card: bundle.Card) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types.schema import Array, ColSpec, DataType, Schema

    arrays = [name for name in card.sizes if not card.recipe.features[name].NEEDS_VIDEO]
    # Where arrays are needed nothing is required, so that a row with only a video is refused with the reason.
    inputs = [
        ColSpec(DataType.binary, "video", required=not arrays),
        ColSpec(DataType.string, "category", required=False),
    ]
    inputs += [ColSpec(Array(Array(DataType.double)), bundle.column_of(name), required=False) for name in arrays]
    outputs = {"caption": DataType.string, "error": DataType.string, "version": DataType.long}
    outputs["confidence"] = DataType.double
    return ModelSignature(
        Schema(list(inputs)), Schema([ColSpec(kind, name, required=False) for name, kind in outputs.items()])
    )
