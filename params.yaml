# What `dvc repro` runs in this checkout: the demo. For your own data, use `vidcap run`, which writes this file
# into its workspace; `dvc repro` then works there too.
launcher: PATH="$PATH:.venv/bin" vidcap
job:
  demo: true
  recipe:
    name: quick
    features:
      resnet: {backbone: timm/resnet18.a1_in1k, frames: 2}
      dt: {kind: trajectories, short_side: 96, words: 32, samples: 10000, sample_clips: 64}
    words: {min_count: 2, rare: mask}
    generators:
      appearance: {init: [resnet], persist: [resnet, category], width: 128}
      motion: {init: [dt], persist: [resnet, dt], width: 128}
    training: &training
      optimizer: adamw
      rate: 0.004
      batch: 64
      max_epochs: 30
      dropout: 0.2
    evaluator:
      inputs: [resnet, dt]
      word_size: 48
      maps: 32
      training: *training
