# A cluster on AWS: `ray up deploy/cluster.yaml`. See docs/deploy.md.
cluster_name: pixelfleet
max_workers: 8
upscaling_speed: 8.0
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  # The workers' ImageId belongs to this region.
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  # `ray down` stops the head and keeps its disk, which holds the runs. Spot workers are terminated.
  cache_stopped_nodes: true

auth:
  ssh_user: ubuntu

head_node_type: learner
available_node_types:
  learner:
    # So that the autoscaler answers each actor with a worker's CPU.
    resources: {CPU: 0, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      # Ubuntu 24.04 with NVIDIA's driver.
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 250, VolumeType: gp3, Encrypted: true}
  actors:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8}
    node_config:
      InstanceType: c7a.2xlarge
      # Canonical's Ubuntu 24.04. By id, since the head starts workers, and its role may not read SSM parameters.
      ImageId: ami-0cf2b4e024cdb6960
      InstanceMarketOptions: {MarketType: spot}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 30, VolumeType: gp3, Encrypted: true}

# One by one, since Ray hashes every file under a mount, and the checkout also holds .venv and runs.
# The paths are relative to where `ray up` is run: the checkout's root.
file_mounts:
  ~/pixelfleet/actors: actors
  ~/pixelfleet/common: common
  ~/pixelfleet/learner: learner
  ~/pixelfleet/replay_service: replay_service
  ~/pixelfleet/pixelfleet: pixelfleet
  ~/pixelfleet/deploy: deploy
  ~/pixelfleet/scripts: scripts
  ~/pixelfleet/.python-version: .python-version
  ~/pixelfleet/pyproject.toml: pyproject.toml
  ~/pixelfleet/constraints.txt: constraints.txt
  ~/pixelfleet/README.md: README.md
rsync_exclude: [__pycache__]

setup_commands:
  - ~/pixelfleet/deploy/setup-node.sh
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  # Ray warns unless this line has the words "ray start".
  - echo ray start && ~/pixelfleet/deploy/start-ray.sh head --autoscaling-config ~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ~/pixelfleet/deploy/start-ray.sh worker "$RAY_HEAD_IP"
