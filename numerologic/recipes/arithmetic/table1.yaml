# The paper's Table 1, for a GPU: one character GPT learns five tasks, as in Lee et al.
paper: 1
scratch: {layers: 6, heads: 6, width: 384, context: 256, dropout: 0.2, weight_decay: 0.1}
formats: [plain, braces]
seeds: [0, 1, 2]
together: true
tasks: {add-int-3: 10k, sub-int-3: 10k, mul-int-2: 3k, sin-4: 10k, sqrt-4: 10k}
problems:
  tests: 5k
  tests_per_length: 200
  balanced: true
batch: 2048  # About the problems in the paper's 256 rows of 256 characters, in braces.
curve: {points: 10, tests: 1k}
train:
  epochs: 238  # About 5,000 steps.
  lr: 1e-3
  micro_batch_tokens: 72k
