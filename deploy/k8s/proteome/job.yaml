apiVersion: batch/v1
kind: Job
metadata:
  name: foldcut-proteome
spec:
  backoffLimit: 6 # each new pod resumes the table
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: foldcut
          # Status 1 with a finished table means only that some rows hold an error.
          command: [sh, -c, 'foldcut "$@" || { [ $? = 1 ] && [ -e /data/domains.tsv ] && [ ! -e /data/domains.tsv.partial ]; }', foldcut]
          args: [predict, /data/input, --output=/data/domains.tsv, --resume, "--scheduler=tcp://foldcut-scheduler:8786"]
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
