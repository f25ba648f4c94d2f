apiVersion: apps/v1
kind: Deployment
metadata:
  name: vidcap-mlflow
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: vidcap-mlflow
  template:
    metadata:
      labels:
        app.kubernetes.io/name: vidcap-mlflow
        sidecar.istio.io/inject: "false"  # the steps, its clients, are outside Kubeflow's mesh
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: mlflow
          image: vidcap
          command: [mlflow, server, --workers=2]
          envFrom:
            - configMapRef:
                name: vidcap
            - secretRef:
                name: vidcap-s3
          env:
            - name: MLFLOW_HOST
              value: 0.0.0.0
            - name: MLFLOW_BACKEND_STORE_URI
              value: postgresql+psycopg2://mlflow@vidcap-postgres:5432/mlflow
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef:
                  name: vidcap-postgres
                  key: password
            - name: MLFLOW_ARTIFACTS_DESTINATION
              value: s3://$(BUCKET)/mlflow
            - name: MLFLOW_SERVER_ALLOWED_HOSTS
              value: vidcap-mlflow:5000,localhost:*,127.0.0.1:*
            - name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION  # several idle processes for features that vidcap does not use
              value: "false"
          ports:
            - name: http
              containerPort: 5000
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: vidcap-mlflow
spec:
  selector:
    app.kubernetes.io/name: vidcap-mlflow
  ports:
    - {name: http, port: 5000, targetPort: http}
---
# MLflow has no login, so only the steps and the model's server may reach it.
# People use kubectl port-forward, which RBAC guards.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: vidcap-mlflow
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: vidcap-mlflow
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [vidcap-step, vidcap-serve]}
      ports:
        - port: 5000
