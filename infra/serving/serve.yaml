apiVersion: apps/v1
kind: Deployment
metadata:
  name: vidcap-serve
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: vidcap-serve
      app.kubernetes.io/instance: vidcap  # tells it from the servers of other models, which share its policy
  template:
    metadata:
      labels:
        <<: *labels
        sidecar.istio.io/inject: "false"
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
        - name: serve
          image: vidcap
          command: [vidcap, serve, --host=0.0.0.0, --follow]
          args: [--name=vidcap, --model=champion]
          env:
            - name: MLFLOW_TRACKING_URI
              valueFrom:
                configMapKeyRef: {name: vidcap, key: MLFLOW_TRACKING_URI}
            - name: MLFLOW_TRACKING_USERNAME
              valueFrom:
                secretKeyRef: {name: vidcap-tokens, key: MLFLOW_TRACKING_USERNAME, optional: true}
            - name: MLFLOW_TRACKING_PASSWORD
              valueFrom:
                secretKeyRef: {name: vidcap-tokens, key: MLFLOW_TRACKING_PASSWORD, optional: true}
            - name: MLFLOW_TRACKING_TOKEN
              valueFrom:
                secretKeyRef: {name: vidcap-tokens, key: MLFLOW_TRACKING_TOKEN, optional: true}
            - name: HF_HUB_OFFLINE  # a registered model holds all of its weights
              value: "1"
          ports:
            - name: http
              containerPort: 8000
          # /live answers from the start. /health answers once a model is loaded, which needs a champion.
          startupProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          livenessProbe:
            httpGet: {path: /live, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:  # requests still arrive until every node has dropped this pod from the Service
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 500m, memory: 4Gi}
            limits: {cpu: 4, memory: 8Gi}  # two versions are in memory during a change
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp  # the last three versions, and up to 8 GiB of waiting uploads
          emptyDir: {sizeLimit: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: vidcap-serve
spec:
  selector:
    app.kubernetes.io/name: vidcap-serve
    app.kubernetes.io/instance: vidcap
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# The server has no login, so its clients must carry a label. It decodes strangers' videos, so it may call only MLflow.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: vidcap-serve
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: vidcap-serve
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              vidcap-client: "true"
      ports:
        - port: 8000
  egress:
    - to:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: vidcap-mlflow
      ports:
        - port: 5000
    - ports:  # DNS, wherever the cluster runs it
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
