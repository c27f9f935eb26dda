# kubectl apply -f cluster/rayjob.yaml
# Needs KubeRay 1.6 or later, the image of the Dockerfile beside this, and a ReadWriteMany claim named fsldist.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fsldist-pretrain
spec:
  entrypoint: python -m fsldist.pretrain --data cifar-fs --workers 2 --gpus-per-worker 1
  backoffLimit: 2  # If the head is lost, a new cluster continues the run.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP  # With no ingress, the dashboard is reached only by `kubectl port-forward`.
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          securityContext: &user
            fsGroup: 1000
          containers:
            - name: head
              image: &image REGISTRY/fsldist
              env: &environment
                - { name: FSLDIST_HOME, value: /shared }
              resources:
                limits: { cpu: "4", memory: 16Gi }
              volumeMounts: &mounts
                - { name: shared, mountPath: /shared }
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: { claimName: fsldist }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            containers:
              - name: worker
                image: *image
                env: *environment
                resources:
                  limits: { cpu: "8", memory: 32Gi, nvidia.com/gpu: 1 }
                volumeMounts: *mounts
            volumes: *volumes
