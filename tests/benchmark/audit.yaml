# The API server's own record of every call, from which the benchmark counts them.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules:
  - {level: None, verbs: [watch]}
  - {level: None, resources: [{group: coordination.k8s.io}]}
  - {level: Metadata}
