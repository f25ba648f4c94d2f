# For support.array_data: every kind of pool member and picker, at a size that trains in seconds.
features: {}
words: {min_count: 1, rare: mask}
generators:
  subject: {init: [who], match: [who], width: 32}
  both: {init: [what], persist: [who, what, category], depth: 2, width: 32, self_critical: true}
training: &training {optimizer: adamw, rate: 0.02, batch: 32, max_epochs: 12, dropout: 0, frames: 2}
evaluator: {inputs: [who, what], word_size: 16, maps: 8, training: *training}
pool: {all_beams: true, samples: 4, neighbours: 2, pick: consensus, evaluator_weight: 10}
