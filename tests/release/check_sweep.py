"""A sweep under kfp.local. Its thirty steps are each a process, which is too slow for every run of the tests."""

import json
import subprocess
import sys

from mlflow import MlflowClient
from test_sweep import AMOUNTS, swept  # noqa: F401 (a fixture)

from vidcap.storage import read_json
from vidcap.tracking.store import tracking_uri

_ON_KFP = """
import json, sys
from pathlib import Path
from kfp import components, local
from vidcap.components.launch import pack
from vidcap.pipelines.cluster import load_cluster
from vidcap.pipelines.sweeping import compile_sweep
from vidcap.recipes.job import make_job
from vidcap.sweeps.space import make_search
data, features = Path(sys.argv[1]), [f"{name}={sys.argv[1]}/{name}.npz" for name in ("who", "what")]
job = make_job(captions=[data / "captions.csv"], features=features, recipe=str(data / "recipe.yaml"))
cluster = load_cluster(mount=str(Path.cwd()), keep_outputs=True)
pipeline = compile_sweep(cluster, make_search(job, data / "space.yaml", **json.loads(sys.argv[2])))
local.init(local.SubprocessRunner(use_venv=False), pipeline_root="artifacts")
components.load_component_from_text(pipeline)(job=pack(job))
"""


def test_an_unbroken_sweep_on_kfp_gives_what_the_killed_one_gave(swept, tmp_path):  # noqa: F811
    subprocess.run([sys.executable, "-c", _ON_KFP, swept.folder, json.dumps(AMOUNTS)], cwd=tmp_path, check=True)
    (outputs,) = (tmp_path / "runs").iterdir()
    assert read_json(outputs / "sweep/outcome.json") == {
        key: each for key, each in swept.result.items() if key != "run"
    }
    assert read_json(outputs / "ensemble/captions_val.json") == read_json(
        swept.workspace / "outputs/ensemble/captions_val.json"
    )
    (version,) = (client := MlflowClient(tracking_uri(tmp_path))).search_model_versions()
    assert client.get_run(version.run_id).data.params["training.rate"] == "0.02"
