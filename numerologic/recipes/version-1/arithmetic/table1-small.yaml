# Table 1 for two cores: the paper's problems, a smaller model and fewer steps.
paper: 1
scratch: {layers: 3, heads: 4, width: 96, context: 64, dropout: 0}
formats: [plain, braces]
seeds: [0, 1, 2]
together: true
tasks: {add-int-3: 10k, sub-int-3: 10k, mul-int-2: 3k, sin-4: 10k, sqrt-4: 10k}
problems: {tests: 1k, tests_per_length: 100, balanced: true}
batch: 64
curve: {points: 6, tests: 200}
train: {passes: 7, lr: 2e-3, micro_batch_tokens: 1152}
