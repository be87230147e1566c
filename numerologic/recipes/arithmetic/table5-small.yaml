# Table 5 for two cores: the paper's problems, a smaller model and fewer steps.
paper: 5
scratch: {layers: 3, heads: 4, width: 96, context: 64, dropout: 0}
formats: [plain, braces-operands, braces-result, braces]
seeds: [0, 1, 2]
tasks: {add-int-3: 10k}
problems: {tests: 2k, tests_per_length: 200, balanced: true}
batch: 64
curve: {points: 8, tests: 500}
train: {epochs: 20, lr: 2e-3, micro_batch_tokens: 4096}
