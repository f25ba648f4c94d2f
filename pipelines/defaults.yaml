# Every cluster setting with its default. The `spec` of the file given with --cluster is laid over these.
image: vidcap:cpu
image_pull_secrets: []             # the names of Secrets for a private registry
claim: vidcap-data                 # the ReadWriteMany volume
mount: /data                       # where the pods see it
bucket: vidcap                     # holds MLflow's artifacts and, unless --remote says otherwise, the features
service_account: vidcap-runner
mlflow_url: http://localhost:5000  # MLflow as a browser reaches it, for the link in the KFP UI
shards: 1                          # pods that extract features side by side
max_parallel_pods: null            # the most steps of one run at a time; null sets no limit
deadline: 7d                       # for a whole run, waiting included; null sets none
gpu_resource: nvidia.com/gpu
retry_policy: auto                 # Always on KFP 2.18; null, which retries inside the pod, on 2.17 and for `compile`
keep_outputs: false                # true keeps a successful run's folders on the volume; a failed run's always stay
pods:
  default:                         # what a step's own entry leaves out
    cpu: 1
    memory: 4Gi
    gpus: 0
    shared_memory: 1Gi
    retries: 2
    deadline: null                 # for one pod, from when a node takes it
    tolerations: []
    node_selector: {}
  # docs/kubernetes.md gives the measured peaks behind these sizes.
  begin: {cpu: 0.5, memory: 512Mi, deadline: 20m}  # it is the first to pull the image and mount the volume
  track: {cpu: 0.5, memory: 1Gi, deadline: 30m}
  fetch: {memory: 2Gi}
  plan: {memory: 4Gi, retries: 1}
  validate: {cpu: 4, memory: 4Gi, retries: 1}
  codebooks: {cpu: 4, memory: 4Gi}
  shard: {cpu: 4, memory: 6Gi}
  extract: {memory: 4Gi}
  push: {memory: 2Gi}
  corpus: {cpu: 4, memory: 2Gi}
  generator: {cpu: 4, memory: 8Gi}
  evaluator: {cpu: 4, memory: 6Gi}
  ensemble: {cpu: 4, memory: 8Gi}
  register: {memory: 2Gi}
  promote: {cpu: 2, memory: 6Gi}
  finish: {cpu: 0.5, memory: 1Gi, deadline: 1h}
