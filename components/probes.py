"""The steps of `vidcap doctor`'s run. Each fails, with the reason, if a real step would."""

from vidcap.components.declaring import component


@component
def image(expected: str) -> None:
    from vidcap.components.fingerprint import OTHER_CODE, fingerprint
    from vidcap.components.launch import pod
    from vidcap.errors import VidcapError

    with pod():
        if fingerprint() != expected:
            raise VidcapError(OTHER_CODE)


@component
def account() -> None:
    from vidcap.components.ending import own_workflow
    from vidcap.components.launch import pod
    from vidcap.errors import VidcapError

    with pod():
        if own_workflow() is None:
            raise VidcapError("It may not read its run's Workflow.")


@component
def volume() -> None:
    import tempfile

    from filelock import FileLock

    from vidcap.components.launch import layout_of, pod, writing_to

    root = layout_of("doctor").workspace
    with (
        pod(),
        writing_to(root),
        tempfile.TemporaryDirectory(prefix=".doctor-", dir=root) as folder,
        FileLock(f"{folder}/lock"),
    ):
        pass


@component
def secrets(remote: str) -> None:
    import os
    import tempfile
    from pathlib import Path

    from vidcap.components.launch import S3_KEYS, pod
    from vidcap.errors import VidcapError
    from vidcap.stages.push import check_remote

    with pod(), tempfile.TemporaryDirectory() as folder:
        try:
            check_remote(remote, Path(folder))
        except VidcapError as error:
            if missing := [key for key in S3_KEYS if key not in os.environ]:
                raise VidcapError(f"The Secret vidcap-s3 is missing, or lacks {' and '.join(missing)}.") from error
            raise


@component
def mlflow(launch: str, experiment: str) -> None:
    import tempfile
    from pathlib import Path

    from vidcap.components.launch import pod
    from vidcap.tracking.preflight import try_store

    with pod(), tempfile.TemporaryDirectory() as folder:
        try_store(Path(folder), experiment, launch)


@component
def node(gpus: int) -> None:
    """That this step starts at all shows that some node has room for its pod."""
    from vidcap.components.launch import pod
    from vidcap.errors import VidcapError

    with pod():
        if gpus:
            import torch

            if not torch.cuda.is_available():
                build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
                raise VidcapError(f"PyTorch, which is built for {build}, finds no GPU.")
            ones = torch.ones(64, 64, device="cuda")
            (ones @ ones).sum().item()
