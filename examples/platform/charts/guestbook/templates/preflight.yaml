# Runs before each sync, and stops one that would put up an empty page.
apiVersion: batch/v1
kind: Job
metadata:
  name: preflight
  annotations:
    argocd.argoproj.io/hook: PreSync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation,HookSucceeded
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: preflight
          image: {{ .Values.image }}
          command: [sh, -c, 'test -n "$GREETING"']
          env: [{name: GREETING, value: {{ quote .Values.greeting }}}]
