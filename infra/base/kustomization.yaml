# No namespace is named: apply it, with -n, to the one in which your pipeline runs start.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/part-of: vidcap
resources:
  - config.yaml
  - mlflow.yaml
  - postgres.yaml
  - runner.yaml
  - volume.yaml
