# The demo's real path at the smallest size that still learns.
extends: quick
features:
  resnet: {frames: 1}
  dt: {short_side: 48, words: 16, samples: 2000, sample_clips: 32}
generators:
  appearance: {width: 48}
  motion: {width: 48}
training: {rate: 0.01, max_epochs: 8}
evaluator:
  training: {max_epochs: 6}
