# The Kubernetes side; docs/kubernetes.md explains these targets.
DEVICE ?= cuda
IMAGE ?= localhost/vidcap:$(DEVICE)
BASE ?= python:3.14-slim-trixie
OVERLAY ?= gpu
NAMESPACE ?= kubeflow
KFP_NAMESPACE ?= kubeflow
CLUSTER ?= infra/overlays/$(OVERLAY)/cluster.yaml
CLUSTER_TOOLS ?= build/cluster-tools
BUILD_FLAGS ?=

comma := ,
LOCAL_BASE = localhost/vidcap-base:3.14-trixie
# What the official image has beyond a minimal Debian, for the standard library.
BASE_PACKAGES = ca-certificates,libffi8,libreadline8t64,libsqlite3-0,netbase,tzdata
CLUSTER_PYTEST = PATH="$(abspath $(CLUSTER_TOOLS))/bin:$$PATH" VIDCAP_IMAGE=$(IMAGE) $(BIN)/python -m pytest $(PYTEST_FLAGS)

.PHONY: image base-image deploy test-manifests test-containers test-live

image:
	buildah bud --layers --isolation chroot --network host $(if $(PIP_CERT),--secret id=ca$(comma)src=$(PIP_CERT)) \
		$(BUILD_FLAGS) --build-arg BASE=$(BASE) --build-arg DEVICE=$(DEVICE) --file infra/Dockerfile --tag $(IMAGE) .

# Like BASE, but made from Debian's packages and the Python that .venv runs, so that the tests need no image registry.
base-image: | $(READY)
	podman image exists $(LOCAL_BASE) || { \
		python=$$($(BIN)/python -c 'import sys; print(sys.base_prefix)') \
		&& { [ "$$python" != /usr ] || { echo "The system's Python cannot be copied. Make .venv with one from uv, pyenv or conda." >&2; false; }; } \
		&& root=$$(mktemp -d) && chmod 755 "$$root" \
		&& debootstrap --variant=minbase --include=$(BASE_PACKAGES) trixie "$$root" \
		&& cp -RP --remove-destination "$$python/bin" "$$python/include" "$$python/lib" "$$root/usr/local" \
		&& chmod -R a+rX "$$root/usr/local" && chroot "$$root" ldconfig \
		&& tar -C "$$root" --exclude='*.deb' -c . \
		| podman import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' - $(LOCAL_BASE) \
		&& rm -rf --one-file-system "$$root"; }

deploy:
	infra/secrets.sh $(NAMESPACE)
	kubectl --namespace $(NAMESPACE) apply --kustomize infra/overlays/$(OVERLAY)
	@infra/allowed.sh $(KFP_NAMESPACE)

$(CLUSTER_TOOLS)/bin/kubectl:
	micromamba create --yes --quiet --prefix $(abspath $(CLUSTER_TOOLS)) --channel conda-forge \
		etcd kubernetes-client kubernetes-server postgresql=18 seaweedfs=4.18

test-manifests: $(READY) $(CLUSTER_TOOLS)/bin/kubectl
	$(CLUSTER_PYTEST) tests/cluster/check_manifests.py

test-containers: $(READY) $(CLUSTER_TOOLS)/bin/kubectl base-image
	$(MAKE) image BASE=$(LOCAL_BASE) BUILD_FLAGS=--pull-never
	$(CLUSTER_PYTEST) tests/cluster/check_fetch.py tests/cluster/check_streaming.py tests/cluster/check_containers.py

# Against any cluster on which `make deploy` has run. It uses kubectl's current context.
test-live: $(READY)
	$(if $(HOST),,$(error Give the URL of Kubeflow Pipelines, as in: make test-live HOST=http://localhost:8080))
	VIDCAP_LIVE_HOST="$(HOST)" VIDCAP_LIVE_CLUSTER="$(CLUSTER)" VIDCAP_LIVE_NAMESPACE="$(NAMESPACE)" \
		VIDCAP_LIVE_TOLERANCE="$(TOLERANCE)" $(BIN)/python -m pytest --verbose $(PYTEST_FLAGS) tests/cluster/check_live.py
