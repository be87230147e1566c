# The paper's Table 5, for a GPU: which side of an addition needs the counts?
paper: 5
scratch: {layers: 6, heads: 6, width: 384, context: 256, dropout: 0.2, weight_decay: 0.1}
formats: [plain, braces-operands, braces-result, braces]
seeds: [0, 1, 2]
tasks: {add-int-3: 10k}
problems:
  tests: 10k
  tests_per_length: 200
  balanced: true
batch: 2048  # About the problems in the paper's 256 rows of 256 characters, in braces.
curve: {points: 10, tests: 1k}
train:
  epochs: 1024  # 5,000 steps.
  lr: 1e-3
  micro_batch_tokens: 72k
