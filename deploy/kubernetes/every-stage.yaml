# A patch on the three stages: probes, metrics and a rollout that never has fewer pods than before.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-stage
spec:
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7071"
    spec:
      # A stage drains within 25 s of SIGTERM, which a gateway gets after its 5 s pause.
      terminationGracePeriodSeconds: 35
      containers:
        - name: hookmill
          ports:
            - name: admin
              containerPort: 7071
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 3
            timeoutSeconds: 3
