features:
  clip: {backbone: open_clip/ViT-B-32-quickgelu/openai}
words: {min_count: 3, rare: mask}
generators:
  one: {init: [clip], persist: [clip, category], width: 256}
  two: {init: [clip], persist: [clip, category], width: 256}
training: &training
  optimizer: adamw
  rate: 0.002
  weight_decay: 0.05
  patience: 2
  gradient_clip: 0
  average_epochs: 1
  dropout: 0.3
  frames: 8
  frame_jitter: 1
  feature_noise: 0.5
evaluator:
  inputs: [clip]
  training: *training
pool: {all_beams: true, samples: 32, pick: consensus, text_feature: clip, text_weight: 30, fluent_only: true}
