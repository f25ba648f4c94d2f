apiVersion: apps/v1
kind: Deployment
metadata:
  name: vidcap-mlflow
spec:
  template:
    spec:
      initContainers:
        - name: bucket
          image: vidcap
          command:
            - python3
            - -c
            - |
              import os, boto3
              s3, name = boto3.client("s3"), os.environ["BUCKET"]
              if name not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
                  s3.create_bucket(Bucket=name)
          envFrom:
            - configMapRef:
                name: vidcap
            - secretRef:
                name: vidcap-s3
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
