# The paper's Table 6, for a GPU: other ways to give the count.
paper: 6
model: meta-llama/Llama-2-7b-hf
formats: [plain, count-token, prefix-only, numerologic]
seeds: [0, 1, 2]
tasks:
  mul-int-3: 300k
problems: {tests: 3k, tests_per_length: 100, loss: target}
batch: 64
curve: {points: 5, tests: 500}
train: {rank: 8, embeddings: full, gradient_checkpointing: true}
