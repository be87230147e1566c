# Which sub-tasks can be learnt directly, with no chain? For a GPU.
model: huggyllama/llama-7b
chains: [none]
tasks:
  copy-16: 100k
  split-8: 100k
  compare-16: 100k
  order-8: 100k
  add-16x16: 100k
  sub-16x16: 100k
  mul-16x1: 100k
  div-16x1: 100k
  mul-4x4: 100k
  div-6x3: 100k
problems: {simplified: true, tests: 1k}
curve: {points: 8, tests: 200}
batch: 128
train: {lr: 3e-4, rank: 64, alpha: 64, lora_dropout: 0.05, gradient_checkpointing: true, micro_batch_tokens: 4096}
