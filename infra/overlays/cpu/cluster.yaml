# Read by Kustomize, and by `vidcap submit --cluster`. pipelines/defaults.yaml lists every setting of `spec`.
apiVersion: vidcap/v1
kind: VidcapCluster
metadata:
  name: vidcap
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  image: vidcap:cpu
  bucket: vidcap
  shards: 4
