apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: vidcap-s3
spec:
  serviceName: vidcap-s3
  selector:
    matchLabels:
      app.kubernetes.io/name: vidcap-s3
  template:
    metadata:
      labels:
        app.kubernetes.io/name: vidcap-s3
        sidecar.istio.io/inject: "false"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: seaweedfs
          image: chrislusf/seaweedfs:4.18
          command: [weed, server]
          args:
            - -dir=/data
            - -ip=127.0.0.1  # only the S3 port asks for keys, so the others stay inside the pod
            - -master.volumeSizeLimitMB=1024
            - -volume.max=0
            - -s3
            - -s3.ip.bind=0.0.0.0
            - -s3.port.iceberg=0
          envFrom:
            - secretRef:
                name: vidcap-s3
          ports:
            - name: s3
              containerPort: 8333
          startupProbe:
            httpGet: {path: /status, port: s3}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /status, port: s3}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /status, port: s3}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 100Gi
---
apiVersion: v1
kind: Service
metadata:
  name: vidcap-s3
spec:
  selector:
    app.kubernetes.io/name: vidcap-s3
  ports:
    - {name: s3, port: 8333, targetPort: s3}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: vidcap-s3
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: vidcap-s3
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [vidcap-mlflow, vidcap-step]}
      ports:
        - port: 8333
