# The one image of every pipeline step and of the MLflow server. Build it from the repository's root.
# BASE is any Debian 13 or later whose python3 is Python 3.14, with its headers.
# DEVICE is cpu or cuda; PyTorch's CUDA wheels bring their own CUDA libraries.
ARG BASE=python:3.14-slim-trixie

FROM ${BASE} AS system
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates libgomp1 openjdk-25-jre-headless \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    && useradd --uid 1000 --no-create-home --home-dir /tmp vidcap

# A stage of its own, so that only a change of dependencies rebuilds their layer of several gigabytes.
FROM system AS requirements
COPY pyproject.toml /
RUN python3 -c "import tomllib; project = tomllib.load(open('/pyproject.toml', 'rb'))['project']; \
print(*project['dependencies'], *project['optional-dependencies']['server'], 'setuptools', sep='\n')" > /requirements.in

FROM system
ARG DEVICE=cuda
# On a GPU, PyTorch runs some operations as Triton kernels, which need a C compiler.
RUN case "$DEVICE" in \
        cpu) ;; \
        cuda) apt-get update \
            && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends gcc libc6-dev \
            && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb ;; \
        *) echo "DEVICE must be cpu or cuda, not '$DEVICE'." >&2; exit 1 ;; \
    esac
COPY --from=requirements /requirements.in /opt/requirements.in
COPY requirements.lock /opt/requirements.lock
# The lock is given as constraints, which leaves out the development tools and, for cpu, NVIDIA's libraries.
# Bytecode is compiled now, because a read-only root could never cache it. The secret `ca` is for networks that inspect TLS.
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca SSL_CERT_FILE=/run/secrets/ca; fi \
    && if [ "$DEVICE" = cpu ]; then export UV_TORCH_BACKEND=cpu; fi \
    && python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir uv==0.14.0 \
    && /opt/venv/bin/uv pip install --python /opt/venv --no-cache --compile-bytecode \
        --requirements /opt/requirements.in --constraints /opt/requirements.lock \
    && /opt/venv/bin/pip uninstall --yes uv

# .dockerignore admits only the package's own files.
COPY . /opt/source
RUN /opt/venv/bin/pip install --no-cache-dir --no-index --no-deps --no-build-isolation /opt/source \
    && rm -rf /opt/source

# /tmp is the only folder of the image that a process writes to.
# GKE mounts NVIDIA's driver under /usr/local/nvidia, and leaves it to the image to look there.
ENV PATH=/opt/venv/bin:$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    HOME=/tmp \
    PYTHONUNBUFFERED=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    GIT_PYTHON_REFRESH=quiet \
    DVC_SITE_CACHE_DIR=/tmp/dvc \
    NUMBA_CACHE_DIR=/tmp/numba \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# A number, so that the kubelet can verify runAsNonRoot.
USER 1000:1000
WORKDIR /tmp
CMD ["vidcap", "--help"]
