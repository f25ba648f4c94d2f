# Copies the image and the bucket from an overlay's cluster.yaml, so that the pipeline and the servers cannot disagree.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
replacements:
  - source: {kind: VidcapCluster, fieldPath: spec.image}
    targets:
      - select: {kind: Deployment, name: vidcap-mlflow}
        fieldPaths: [spec.template.spec.containers.*.image]
  - source: {kind: VidcapCluster, fieldPath: spec.bucket}
    targets:
      - select: {kind: ConfigMap, name: vidcap}
        fieldPaths: [data.BUCKET]
