"""The pod that a step of the compiled pipeline asks for, after the way in which KFP's driver builds it."""

import yaml


def step_pods(pipeline, service_account):
    graph, platform = yaml.safe_load_all(pipeline)
    extras = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    return {
        name.removeprefix("exec-"): _pod(name, executor["container"], extras[name], service_account)
        for name, executor in graph["deploymentSpec"]["executors"].items()
    }


def _pod(name, container, extra, service_account):
    resources, identity = container["resources"], extra["securityContext"]
    limits = {"cpu": resources["resourceCpuLimit"], "memory": resources["resourceMemoryLimit"]}
    if gpu := resources.get("accelerator"):
        limits[gpu["resourceType"]] = gpu["resourceCount"]
    (claim,), (shared,) = extra["pvcMount"], extra["emptyDirMounts"]
    main = {
        "name": "main",
        "image": container["image"],
        "env": container["env"] + _references(extra, "configMap") + _references(extra, "secret"),
        "resources": {
            "requests": {"cpu": resources["resourceCpuRequest"], "memory": resources["resourceMemoryRequest"]},
            "limits": limits,
        },
        "volumeMounts": [
            {"name": "data", "mountPath": claim["mountPath"]},
            {"name": shared["volumeName"], "mountPath": shared["mountPath"]},
        ],
        "securityContext": {
            "runAsUser": int(identity["runAsUser"]),
            "runAsNonRoot": identity["runAsNonRoot"],
            # KFP's server adds these three to all of its containers.
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    spec = {
        "serviceAccountName": service_account,
        "containers": [main],
        "tolerations": extra.get("tolerations", []),
        "nodeSelector": extra.get("nodeSelector", {}).get("labels", {}),
        "volumes": [
            {"name": "data", "persistentVolumeClaim": {"claimName": claim["constant"]}},
            {"name": shared["volumeName"], "emptyDir": {key: shared[key] for key in ("medium", "sizeLimit")}},
        ],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **extra["podMetadata"]}, "spec": spec}


def _references(extra, kind):
    return [
        {
            "name": item["envVar"],
            "valueFrom": {
                f"{kind}KeyRef": {
                    "name": source[f"{kind}Name"],
                    "key": item[f"{kind}Key"],
                    "optional": source["optional"],
                }
            },
        }
        for source in extra.get(f"{kind}AsEnv", ())
        for item in source["keyToEnv"]
    ]


def environment(container, objects):
    """A container's variables, as the kubelet resolves them. `objects` maps ("secret", name) and the like to data."""
    values = {}
    for source in container.get("envFrom", ()):
        ((kind, reference),) = source.items()
        values |= objects[kind.removesuffix("Ref"), reference["name"]]
    for variable in container.get("env", ()):
        if "value" in variable:
            text = variable["value"]
            for name, value in values.items():
                text = text.replace(f"$({name})", value)
            values[variable["name"]] = text
            continue
        ((kind, reference),) = variable["valueFrom"].items()
        data = objects.get((kind.removesuffix("KeyRef"), reference["name"]), {})
        if reference["key"] in data or not reference.get("optional"):
            values[variable["name"]] = data[reference["key"]]
    return values
