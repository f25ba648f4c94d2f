# Videos, the per-clip cache, checkpoints and the folders through which steps pass their data.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: vidcap-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
