# A patch on the three stages and the migration: image, settings, secrets and no privileges.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-pod
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise make variables that look like settings out of the Services' names.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: hookmill
          image: hookmill
          envFrom:
            - configMapRef:
                name: hookmill-settings
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: secrets
              mountPath: /etc/hookmill
              readOnly: true
      volumes:
        - name: secrets
          secret:
            secretName: hookmill-secrets
            defaultMode: 0440
