"""Registered versions that are made of evaluations alone, so that the gate can be tested without training."""

import uuid

from support import invoke_json

from vidcap.tracking.evaluation import Evaluation
from vidcap.tracking.runs import open_run


def add(models, right, clips=range(40), trained=(), seed=0, data="real"):
    """A version that captions the clips in `right` perfectly, and the rest badly."""
    val = [
        {
            "id": f"c{n}",
            "hash": f"hash{n}",
            "label": f"label{n}",
            "references": [f"a w{n} sees the x{n} there", f"the w{n} sees a x{n}"],
            "caption": f"a w{n} sees the x{n} there" if n in right else "a thing",
        }
        for n in clips
    ]
    stored = {"val": val, "trained": [f"hash{n}" for n in trained], "baseline": "a thing", "arrays": {}}
    stored |= {"gate": {}, "paths": {}, "features": ""}
    models.create()
    _, run = open_run(models.workspace, models.name, uuid.uuid4().hex)
    models.client.log_dict(run, stored, "evaluation.json")
    models.client.log_param(run, "seed", seed)
    models.client.log_param(run, "data.name", data)
    models.client.log_text(run, "", "model/MLmodel")
    source = f"{models.client.get_run(run).info.artifact_uri}/model"
    return int(models.client.create_model_version(models.name, source, run).version), Evaluation.of(stored)


def command(models, *arguments, status=0):
    return invoke_json(*arguments, "--name", models.name, "--workspace", models.workspace, status=status)
