# The paper's Table 2, for a GPU: a LoRA for each of eight tasks.
# Each of its 48 runs keeps five adapters of about 1 GB; `curve: {points: 1}` keeps one.
paper: 2
model: meta-llama/Llama-2-7b-hf
formats: [plain, numerologic]
seeds: [0, 1, 2]
tasks:
  add-int-5: 300k
  sub-int-5: 300k
  mul-int-3: 300k
  add-float-5: 300k
  sub-float-5: 300k
  mul-float-3: 300k
  sin-5: 30k
  sqrt-5: 30k
problems: {tests: 3k, tests_per_length: 100, loss: target}
batch: 64
curve: {points: 5, tests: 500}
train: {rank: 8, embeddings: full, gradient_checkpointing: true}
