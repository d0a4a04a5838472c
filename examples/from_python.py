"""Two seeds from a script, with an augmentation that the script defines: python from_python.py [FRAMES]"""

import sys

import pixelfleet


def dim(images, random):
    return images * (1 - 0.2 * random[:, 0, None, None, None, None])


frames = sys.argv[1] if len(sys.argv) > 1 else "20k"
for seed in (1, 2):
    summary = pixelfleet.train(preset="compact", augment=dim, frames=frames, eval_episodes=2, seed=seed)
    print(summary["run_dir"], summary["eval_return"])
