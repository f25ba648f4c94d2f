apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - cluster.yaml
components:
  - ../../store  # remove this line to use your own S3 store
  - ../../serving  # remove this line to serve no model
  - ../../settings
  # - ../../private-registry  # gives the servers the first of `image_pull_secrets` in cluster.yaml
