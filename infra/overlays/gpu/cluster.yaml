# Read by Kustomize, and by `vidcap submit --cluster`. pipelines/defaults.yaml lists every setting of `spec`.
apiVersion: vidcap/v1
kind: VidcapCluster
metadata:
  name: vidcap
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  image: vidcap:cuda
  bucket: vidcap
  shards: 4
  pods:
    codebooks: &gpu
      gpus: 1
      memory: 12Gi  # CUDA's libraries take some of the host's too
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    shard:
      <<: *gpu
      cpu: 7  # decoding feeds the GPU; this much fits a node of eight cores
      memory: 24Gi
    generator: *gpu
    evaluator: *gpu
    ensemble: *gpu
