apiVersion: apps/v1
kind: Deployment
metadata:
  name: hookmill-gateway
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/component: gateway
    spec:
      containers:
        - name: hookmill
          args: [gateway]
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 1536Mi }
          env:
            - name: HOOKMILL_ADMIN_TOKEN_FILE
              value: /etc/hookmill/console-token
          ports:
            - name: http
              containerPort: 7070
          lifecycle:
            # The ingress learns a moment late that a pod is going, and until then still sends to it.
            preStop:
              sleep:
                seconds: 5
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: gateway
---
# Point the ingress at this one.
apiVersion: v1
kind: Service
metadata:
  name: hookmill
spec:
  selector:
    app.kubernetes.io/component: gateway
  ports:
    - { name: http, port: 7070, targetPort: http }
---
# Apart from the public Service, so that exposing that one does not expose the metrics.
apiVersion: v1
kind: Service
metadata:
  name: hookmill-console
spec:
  selector:
    app.kubernetes.io/component: gateway
  # The console is most needed when Kafka is away and the gateways are unready.
  publishNotReadyAddresses: true
  ports:
    - { name: admin, port: 7071, targetPort: admin }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hookmill-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: gateway
