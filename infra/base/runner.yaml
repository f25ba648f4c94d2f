# The account of the pipeline's pods.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vidcap-runner
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vidcap-runner
rules:
  - apiGroups: [argoproj.io]  # Argo reports each step's outcome
    resources: [workflowtaskresults]
    verbs: [create, patch]
  - apiGroups: [argoproj.io]  # the step `finish` asks whether its run was terminated, and why a pod failed
    resources: [workflows]
    verbs: [get]
  - apiGroups: [""]  # the launcher finds KFP's artifact store
    resources: [configmaps]
    resourceNames: [kfp-launcher]
    verbs: [get]
  - apiGroups: [""]  # and its keys
    resources: [secrets]
    resourceNames: [mlpipeline-minio-artifact]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vidcap-runner
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: vidcap-runner
subjects:
  - kind: ServiceAccount
    name: vidcap-runner
