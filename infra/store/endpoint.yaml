apiVersion: v1
kind: ConfigMap
metadata:
  name: vidcap
data:
  AWS_ENDPOINT_URL: http://vidcap-s3:8333
