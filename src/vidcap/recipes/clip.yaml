# The design of the lstm recipe on CLIP ViT-B/32 alone, whose features take a third of the time.
features:
  clip: {backbone: open_clip/ViT-B-32-quickgelu/openai}
words: {min_count: 3, rare: mask}
generators:
  first: {init: [clip], persist: [clip, category], match: [clip], width: 256, self_critical: true}
  second: {init: [clip], persist: [clip], match: [clip], width: 256, self_critical: true}
training: &training
  optimizer: adamw
  rate: 0.003
  weight_decay: 0.05
  patience: 2
  gradient_clip: 0
  average_epochs: 1
  dropout: 0.3
  label_smoothing: 0.1
  frames: 8
  frame_jitter: 1
  feature_noise: 0.5
evaluator:
  inputs: [clip]
  training: {<<: *training, rate: 0.002}
pool: {all_beams: true, samples: 64, pick: consensus, evaluator_weight: 2, fluent_only: true}
