# A cluster of your own machines: fill in the addresses and the user, then `ray up deploy/cluster-onprem.yaml`.
# See docs/deploy.md.
cluster_name: pixelfleet
auth_mode: token

provider:
  type: local
  # Addresses, not names. The head runs the learner and Redis, so it is the machine with the GPU.
  head_ip: 192.0.2.1
  worker_ips: [192.0.2.2, 192.0.2.3]

auth:
  ssh_user: ubuntu
  # Ray copies this key to the head, which sets up the workers with it. Make one for the purpose.
  ssh_private_key: ~/.ssh/pixelfleet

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
  # Ray's newer autoscaler loses track of a listed head, and then sets up only one of two workers.
  - >-
    echo ray start && RAY_enable_autoscaler_v2=0
    ~/pixelfleet/deploy/start-ray.sh head --autoscaling-config ~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ~/pixelfleet/deploy/start-ray.sh worker "$RAY_HEAD_IP"
