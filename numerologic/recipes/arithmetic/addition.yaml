# The quickest way to see the method at work: 3-digit addition from scratch, with and without counts.
paper: 5
scratch: {layers: 3, heads: 4, width: 96, context: 64, dropout: 0}
formats: [plain, braces]
tasks: {add-int-3: 10k}
problems: {tests: 2k, tests_per_length: 200, balanced: true}
batch: 64
curve: {points: 10, tests: 500}
train: {epochs: 32, lr: 2e-3, micro_batch_tokens: 4096}
