# From the project's root:
#   ray up cluster/aws.yaml
#   ray dashboard cluster/aws.yaml     (a tunnel over SSH; the dashboard itself listens on loopback)
#   ray job submit --address http://127.0.0.1:8265 -- python -m fsldist.pretrain \
#       --data s3://BUCKET/cifar-fs --out s3://BUCKET/runs/first --workers 4 --gpus-per-worker 1
# Put in an image with Docker and NVIDIA's driver (docs/clusters.md says which), and two instance profiles. Both may use
# the bucket. The head's may also launch instances, and has iam:PassRole for the workers' role: Ray's default one has not.
cluster_name: fsldist
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu
docker:
  image: rayproject/ray:2.61.0-py314-gpu
  container_name: fsldist

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 }
    node_config:
      InstanceType: m6i.xlarge
      ImageId: AMI_ID
      IamInstanceProfile: { Name: HEAD_PROFILE }
      BlockDeviceMappings: &disk
        - { DeviceName: /dev/sda1, Ebs: { VolumeSize: 200 } }
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: AMI_ID
      IamInstanceProfile: { Name: WORKER_PROFILE }
      BlockDeviceMappings: *disk

file_mounts:
  /home/ray/source: .
rsync_exclude: ["**/.git", "**/.venv"]
rsync_filter: [.gitignore]
setup_commands:
  - pip install "/home/ray/source[figures,heic,onnx,timm,tune]"
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
