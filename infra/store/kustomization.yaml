# An S3 store inside the cluster, for teams that have none of their own.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - seaweedfs.yaml
patches:
  - path: endpoint.yaml
  - path: bucket.yaml
replacements:
  - source: {kind: VidcapCluster, fieldPath: spec.image}
    targets:
      - select: {kind: Deployment, name: vidcap-mlflow}
        fieldPaths: ["spec.template.spec.initContainers.[name=bucket].image"]
