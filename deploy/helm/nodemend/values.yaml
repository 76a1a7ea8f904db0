# docs/reference/chart.md describes each value.

image:
  repository: ""  # required: build the Dockerfile and push it to a registry of yours
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# nodemend's settings file, as docs/reference/settings.md describes it.
# It goes into a ConfigMap, so it takes no receiver's URL.
settings: {}
logFormat: json

# Folders under /etc/nodemend, in the workers only, for the files of providers and of `settings.notify`.
# This one gives /etc/nodemend/bmc/password:
#   bmc: {secret: bmc-login, configMap: bmc-inventory}
providerFiles: {}

jobNamespace:
  create: true  # settings.job_namespace, when the settings have `jobs` or a provider of the type `node`

ipv6: false  # for a cluster whose pods have an IPv6 address first, or only that
openshift: false  # leaves user and group ids to OpenShift

controller:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

worker:
  replicas: 2
  threads: 8
  serviceAccountAnnotations: {}  # such as eks.amazonaws.com/role-arn
  extraEnv: []  # such as HTTPS_PROXY, with the API server in NO_PROXY
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 512Mi}

api:
  enabled: true
  replicas: 1  # several need databaseSecret
  # With neither of these two, it listens on its pod's loopback.
  tlsSecret: ""  # with the keys `tls.crt` and `tls.key`
  tlsProxy: false  # an ingress or a mesh provides TLS
  requestsPerSecond: 100  # for each caller
  databaseSecret: ""  # with the key `url`: PostgreSQL, in place of SQLite
  persistence:
    enabled: auto  # true, false, or auto: if there is a storageClass, or the cluster has a default one
    size: 5Gi
    storageClass: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

intake:
  existingSecret: ""  # with the key `token`
  tlsSecret: ""  # with the keys `tls.crt` and `tls.key`
  grpc: false

redis:
  urlSecret: ""  # with the key `url`: an outside Redis, in place of the bundled one
  existingSecret: ""  # with the key `password`
  image: redis:8.8
  maxMemory: ""  # such as 512Mi; by default half of its memory limit
  persistence:
    enabled: true
    size: 2Gi
    storageClass: ""
  standby:
    enabled: true  # a replica on another node, which stands in while the bundled Redis is away
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

flower:
  enabled: false
  existingSecret: ""  # with the key `login`, as user:password
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}

relay:
  enabled: false
  namespace: ""  # the release's; it must allow hostPath volumes
  token: auto  # node: its pod's own; shared: the intake's; auto: node, unless it runs with the shared one already
  anyNode: false  # forward events about other nodes too
  hostDirectory: /var/run/nvsentinel
  socketMode: "660"
  socketGroup: 0
  caConfigMap: ""  # with the key `ca.crt`
  nodeSelector: {}
  tolerations: [{operator: Exists}]
  priorityClassName: ""
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 256Mi}

uninstall:
  enabled: true
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

rbac:
  deleteNodes: false  # implied when `settings` name the delete provider, or one after which nodemend deletes the Node

priorityClass:
  create: true
  name: nodemend
  value: 1000000

podDisruptionBudget:
  enabled: true

networkPolicy:
  enabled: true
  controllerFrom: [{namespaceSelector: {}}]
  apiFrom: [{namespaceSelector: {}}]
  flowerFrom: []
  redisFrom: []

metrics:
  scrapeAnnotations: true

spreadOver: [kubernetes.io/hostname, topology.kubernetes.io/zone]
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}

# For the controllers, the workers, the API and Flower.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
