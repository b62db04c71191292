# A nightly run on one pod. The claim `striate` holds striate.yaml, the data and the workspace.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: striate
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 4
      podFailurePolicy:
        rules:
          - action: Ignore # a pre-empted pod is replaced, and resumes, without using up a try
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
          - action: FailJob # bad data and a rejection would only repeat
            onExitCodes: {operator: In, values: [2, 3]}
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 120
          securityContext: {runAsNonRoot: true, fsGroup: 1000}
          containers:
            - name: striate
              image: striate:gpu
              args: [run, striate.yaml]
              envFrom: [{secretRef: {name: striate, optional: true}}]
              resources: {limits: {nvidia.com/gpu: "1"}}
              volumeMounts: [{name: runs, mountPath: /runs}]
          volumes: [{name: runs, persistentVolumeClaim: {claimName: striate}}]
