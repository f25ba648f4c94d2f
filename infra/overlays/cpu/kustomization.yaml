apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - cluster.yaml
components:
  - ../../store  # remove this line to use your own S3 store
  - ../../settings
