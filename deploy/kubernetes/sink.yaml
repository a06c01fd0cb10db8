apiVersion: apps/v1
kind: Deployment
metadata:
  name: hookmill-sink
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: sink
  template:
    metadata:
      labels:
        app.kubernetes.io/component: sink
    spec:
      containers:
        - name: hookmill
          args: [sink]
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 1Gi }
