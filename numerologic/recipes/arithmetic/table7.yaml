# The paper's Table 7, for a GPU: is it the count, or only more tokens?
paper: 7
model: meta-llama/Llama-2-7b-hf
formats: [plain, whitespace, random-whitespace, numerologic]
seeds: [0, 1, 2]
tasks:
  mul-float-3: 300k
problems: {tests: 3k, loss: target}
batch: 64
curve: {points: 5, tests: 500}
train: {rank: 8, embeddings: full, gradient_checkpointing: true}
