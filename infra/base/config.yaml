# Read by the MLflow server and by every step. An S3 store other than Amazon's adds AWS_ENDPOINT_URL.
apiVersion: v1
kind: ConfigMap
metadata:
  name: vidcap
data:
  MLFLOW_TRACKING_URI: http://vidcap-mlflow:5000
  AWS_DEFAULT_REGION: us-east-1
  BUCKET: vidcap
