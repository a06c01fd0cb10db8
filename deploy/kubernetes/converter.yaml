apiVersion: apps/v1
kind: Deployment
metadata:
  name: hookmill-converter
spec:
  # No replicas here: the autoscaler below owns that number.
  selector:
    matchLabels:
      app.kubernetes.io/component: converter
  template:
    metadata:
      labels:
        app.kubernetes.io/component: converter
    spec:
      containers:
        - name: hookmill
          args: [converter]
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: hookmill-converter
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: hookmill-converter
  minReplicas: 2
  # A converter beyond the number of partitions would have nothing to read.
  maxReplicas: 32
  metrics:
    # Hookmill reckons this gauge from the backlog and the arrival rate; ../prometheus/adapter-values.yaml serves it.
    - type: External
      external:
        metric:
          name: hookmill_workers_needed
          selector:
            matchLabels:
              stage: converter
        target:
          type: AverageValue
          averageValue: "1"
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 300
      policies:
        - { type: Percent, value: 25, periodSeconds: 60 }
