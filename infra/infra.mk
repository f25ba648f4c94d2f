# The Kubernetes side; docs/kubernetes.md explains these targets.
DEVICE ?= cuda
IMAGE ?= localhost/vidcap:$(DEVICE)
BASE ?= debian:bookworm-slim
OVERLAY ?= gpu
NAMESPACE ?= kubeflow
CLUSTER_TOOLS ?= build/cluster-tools
BUILD_FLAGS ?=

comma := ,
LOCAL_BASE = localhost/vidcap-base
CLUSTER_PYTEST = PATH="$(abspath $(CLUSTER_TOOLS))/bin:$$PATH" VIDCAP_IMAGE=$(IMAGE) $(BIN)/python -m pytest $(PYTEST_FLAGS)

.PHONY: image base-image deploy test-manifests test-containers

image:
	buildah bud --layers --isolation chroot --network host $(if $(PIP_CERT),--secret id=ca$(comma)src=$(PIP_CERT)) \
		$(BUILD_FLAGS) --build-arg BASE=$(BASE) --build-arg DEVICE=$(DEVICE) --file infra/Dockerfile --tag $(IMAGE) .

# A base made from Debian's packages, so that the tests need no image registry.
base-image:
	podman image exists $(LOCAL_BASE) || { \
		root=$$(mktemp -d) && chmod 755 "$$root" && debootstrap --variant=minbase bookworm "$$root" \
		&& tar -C "$$root" --exclude='*.deb' -c . \
		| podman import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' - $(LOCAL_BASE) \
		&& rm -rf --one-file-system "$$root"; }

deploy:
	infra/secrets.sh $(NAMESPACE)
	kubectl --namespace $(NAMESPACE) apply --kustomize infra/overlays/$(OVERLAY)

$(CLUSTER_TOOLS)/bin/kubectl:
	micromamba create --yes --quiet --prefix $(abspath $(CLUSTER_TOOLS)) --channel conda-forge \
		etcd kubernetes-client kubernetes-server postgresql=18 seaweedfs=4.18

test-manifests: $(READY) $(CLUSTER_TOOLS)/bin/kubectl
	$(CLUSTER_PYTEST) tests/cluster/check_manifests.py

test-containers: $(READY) $(CLUSTER_TOOLS)/bin/kubectl base-image
	$(MAKE) image BASE=$(LOCAL_BASE) BUILD_FLAGS=--pull-never
	$(CLUSTER_PYTEST) tests/cluster/check_fetch.py tests/cluster/check_containers.py
