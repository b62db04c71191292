# One run on two pods. The claim `striate` must be ReadWriteMany, or the workspace on object storage.
# When a pod dies the other exits too; both are replaced, and training resumes from the last checkpoint.
apiVersion: v1
kind: Service
metadata:
  name: striate-workers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: striate}
---
# TensorFlow's workers do not authenticate one another, so only they may reach their port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: striate-workers
spec:
  podSelector: {matchLabels: {job-name: striate}}
  ingress: [{from: [{podSelector: {matchLabels: {job-name: striate}}}]}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: striate
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 12
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes: {operator: In, values: [2, 3]}
  template:
    spec:
      subdomain: striate-workers
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: striate
          image: striate:gpu
          args: [run, striate.yaml]
          envFrom: [{secretRef: {name: striate, optional: true}}]
          env:
            - name: INDEX
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
            - name: TF_CONFIG
              value: >-
                {"cluster": {"worker": ["striate-0.striate-workers:2222", "striate-1.striate-workers:2222"]},
                "task": {"type": "worker", "index": $(INDEX)}}
          resources: {limits: {nvidia.com/gpu: "1"}}
          volumeMounts: [{name: runs, mountPath: /runs}]
      volumes: [{name: runs, persistentVolumeClaim: {claimName: striate}}]
